"""Prints each model's measured latency beside the roofline's prediction and Grappler's."""

import json
import statistics
import time
from pathlib import Path

import click

import graphopt
from benchmarks import zoo
from benchmarks.cost_accuracy import catalog, exporting
from graphopt.measure.request import Request
from graphopt.measure.subject import subject_of

GROUPS = {"zoo": zoo.CORE, "tuned": catalog.TUNED, "held-out": catalog.HELD_OUT}
_WARM_UP_CALLS = 3
_MIN_CALLS = 3
_SECONDS = 0.8


def latency(model: Path) -> float:
    request = Request.of({"inputs": f"{model}.npz"})
    with subject_of(model, request) as subject, subject.loaders()[0].opened() as runner:
        signature, times = subject.signature(None), []
        while len(times) < _WARM_UP_CALLS + _MIN_CALLS or sum(times[_WARM_UP_CALLS:]) < _SECONDS:
            start = time.perf_counter()
            runner.run(signature, request.inputs)
            times.append(time.perf_counter() - start)
    return statistics.median(times[_WARM_UP_CALLS:])


def print_errors(models: dict[str, Path], measured: dict[str, float], device: str | None) -> None:
    errors = []
    for name, path in models.items():
        model = graphopt.load(path)
        predicted = [
            graphopt.estimate(
                model, inputs=f"{path}.npz", device=device, time_model=kind
            ).predicted_seconds
            for kind in ("roofline", "grappler")
        ]
        errors.append([seconds / measured[name] - 1 for seconds in predicted])
        cells = [f"{p * 1e3:.1f} ms | {e:+.0%}" for p, e in zip(predicted, errors[-1], strict=True)]
        print(f"| {name} | {measured[name] * 1e3:.1f} ms | {' | '.join(cells)} |", flush=True)
    ours, grappler = (statistics.median(map(abs, column)) for column in zip(*errors, strict=True))
    print(f"| **median size of the error** | | | **{ours:.0%}** | | **{grappler:.0%}** |")


@click.command(help=__doc__)
@click.argument("groups", nargs=-1, type=click.Choice(list(GROUPS)))
@click.option("--dir", "folder", type=Path, default="build/cost-accuracy", show_default=True)
@click.option("--device", help="A profile. Default: the one that `graphopt calibrate` stored.")
@click.option("--only-time", is_flag=True, help="Store the latencies, and predict nothing.")
def main(groups: tuple[str, ...], folder: Path, device: str | None, only_time: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # Kept, so that a change to the cost model can be judged without timing again.
    record = folder / "latencies.json"
    measured = json.loads(record.read_text()) if record.exists() else {}
    for group in groups or GROUPS:
        names = GROUPS[group]
        if group != "zoo":
            exporting.ensure(names, folder)
        models = {name: zoo.ensure(name) if group == "zoo" else folder / name for name in names}
        for name in [name for name in names if name not in measured]:
            measured[name] = latency(models[name])
            record.write_text(json.dumps(measured, indent=1))
        if not only_time:
            print(f"\n| {group} | Measured | Roofline | Error | Grappler | Error |")
            print("|---|--:|--:|--:|--:|--:|")
            print_errors(models, measured, device)


if __name__ == "__main__":
    main()
