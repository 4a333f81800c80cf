"""Sets the cost model's predictions beside the clock."""

import contextlib
import math
import statistics
import tempfile
import time
from pathlib import Path

import click

import graphopt
from benchmarks import zoo
from benchmarks.cost_accuracy import catalog, exporting
from benchmarks.cost_accuracy.clock import Clock
from benchmarks.cost_accuracy.gains import measured_gains
from benchmarks.zoo.catalog import ZOO
from graphopt.errors import RunError
from graphopt.targets import find_target

GROUPS = {
    "zoo": ZOO,
    "tuned": catalog.TUNED,
    "held-out-small": catalog.HELD_OUT_SMALL,
    "held-out-large": catalog.HELD_OUT_LARGE,
}
_JUDGED = ("zoo", "held-out-small", "held-out-large")
_CLEAR_CHANGE = 1.1
# With the pauses taken off, a calibration keeps about its usual 180 seconds.
_SECONDS, _TIMING_SHARE = 250, 0.3

groups_argument = click.argument("groups", nargs=-1, type=click.Choice(list(GROUPS)))
folder_option = click.option(
    "--dir", "folder", type=Path, default="build/cost-accuracy", show_default=True
)
device_option = click.option("--device", help="Default: what `graphopt calibrate` stored.")


def models_of(groups: tuple[str, ...], folder: Path) -> dict[str, Path]:
    folder.mkdir(parents=True, exist_ok=True)
    names = [name for group in groups or _JUDGED for name in GROUPS[group]]
    exporting.ensure([name for name in names if name not in ZOO], folder)
    return {name: zoo.ensure(name) if name in ZOO else folder / name for name in names}


def inputs_of(model: Path) -> Path:
    return model.with_name(f"{model.name}.npz")


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@groups_argument
@folder_option
@click.option("--calibrations", default=3, show_default=True)
@click.option("--target", "targets", multiple=True, default=["tensorflow"], show_default=True)
def latency(groups: tuple[str, ...], folder: Path, calibrations: int, targets: list[str]) -> None:
    """Calibrates several times, and times the models in the pauses of each calibration."""
    models, clock, devices, during = models_of(groups, folder), Clock(), [], []
    for target in targets:
        session = find_target(target, "cost").session
        for name, path in models.items():
            with contextlib.suppress(RunError):  # A server has no XLA.
                clock.add((target, name), path, inputs_of(path), session=session)
    for number in range(1, calibrations + 1):
        pauses, output = _Pauses(clock), folder / f"device-{number}.json"
        devices.append(graphopt.calibrate(output=output, seconds=_SECONDS, progress=pauses))
        during.append(clock.latencies(last=pauses.count))
        print(f"Calibration {number}: {devices[-1].check}, {pauses.count} rounds", flush=True)
    for target in targets:
        *own, overall = (
            {name: seconds for (runtime, name), seconds in times.items() if runtime == target}
            for times in (*during, clock.latencies())
        )
        _print_errors(target, {name: models[name] for name in overall}, devices, own, overall)


class _Pauses:
    """A shared machine keeps one speed for minutes, so both sides are timed in the same ones."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._due, self.count = clock, 0.0, 0

    def __call__(self, step: str) -> None:
        if step.startswith("Timing") and (start := time.monotonic()) > self._due:
            self._clock.run(0, rounds=1)
            self._due = start + (time.monotonic() - start) / _TIMING_SHARE
            self.count += 1


def _print_errors(
    target: str,
    models: dict[str, Path],
    devices: list[graphopt.Device],
    during: list[dict[str, float]],
    overall: dict[str, float],
) -> None:
    print(f"\n| {target} | Measured |" + " Error |" * len(devices) + " Grappler's |")
    print("|---|--:|" + "--:|" * (len(devices) + 1))
    errors, drifted, covered = {}, {}, []
    for name, path in models.items():
        model, call = graphopt.load(path), {"inputs": inputs_of(path), "target": target}
        estimates = [graphopt.estimate(model, device=device, **call) for device in devices]
        ranges = (estimate.range_seconds for estimate in estimates)
        covered += [low <= overall[name] <= high for low, high in ranges]
        estimates.append(graphopt.estimate(model, time_model="grappler", **call))
        pairs = zip(estimates, [*during, overall], strict=True)
        errors[name] = [each.predicted_seconds / times[name] - 1 for each, times in pairs]
        drifted[name] = [each.predicted_seconds / overall[name] - 1 for each in estimates]
        cells = " | ".join(f"{error:+.0%}" for error in errors[name])
        print(f"| {name} | {overall[name] * 1e3:.2f} ms | {cells} |", flush=True)
    rows = {group: [errors[n] for n in names if n in errors] for group, names in GROUPS.items()}
    rows |= {"all": errors.values(), "all, against the whole run": drifted.values()}
    for group, found in rows.items():
        columns = zip(*(map(abs, each) for each in found), strict=True)
        cells = [
            f"{statistics.median(sizes):.1%}; {sum(size <= 0.25 for size in sizes)} of {len(sizes)}"
            for sizes in columns
        ]
        if cells:
            print(f"| **{group}**: median; within 25% | | {' | '.join(cells)} |")
    print(f"\nThe reported range holds {statistics.fmean(covered):.0%} of the measured times.")


@main.command()
@groups_argument
@folder_option
@device_option
@click.option("--seconds", default=4.0, show_default=True, help="Of timing, for each model.")
def advice(groups: tuple[str, ...], folder: Path, device: str | None, seconds: float) -> None:
    """Follows each piece of advice, and times its gain."""
    print("| Model | Advice | Predicted | Measured | |\n|---|---|--:|--:|---|")
    agreed = []
    for name, path in models_of(groups, folder).items():
        estimate = graphopt.estimate(path, inputs=inputs_of(path), device=device, advice=True)
        for suggestion, gain in measured_gains(path, inputs_of(path), estimate.advice, seconds):
            predicted, verdict = suggestion.predicted_speed_up, ""
            if gain is None:
                gain, verdict = math.nan, "**does not run**"
            elif max(gain, 1 / gain) > _CLEAR_CHANGE:
                agreed.append((gain > 1) == (predicted > 1))
                verdict = "agrees" if agreed[-1] else "**wrong**"
            cells = f"{name} | {suggestion.action} | {predicted:.2f} | {gain:.2f} | {verdict}"
            print(f"| {cells} |", flush=True)
    print(f"\nThe sign is right for {sum(agreed)} of the {len(agreed)} changes over 10%.")


@main.command()
@device_option
@click.option("--seconds", default=30.0, show_default=True)
def training(device: str | None, seconds: float) -> None:
    """Times training steps before and after `depthwise`."""
    clock, predicted = Clock(), {}
    with tempfile.TemporaryDirectory() as folder:
        for name in ("convnext-tiny", "focalnet-tiny"):
            stock, rewritten = zoo.ensure(name), Path(folder, name)
            graphopt.rewrite(stock, "depthwise", output=rewritten, verify=False)
            for label, path in ((name, stock), (f"{name} after `depthwise`", rewritten)):
                clock.add(label, path, inputs_of(stock), train=True)
                step = graphopt.estimate(path, inputs=inputs_of(stock), device=device, train=True)
                predicted[label] = step.predicted_seconds
        clock.run(seconds)
    print("| Model | Measured | Error |\n|---|--:|--:|")
    for label, measured in clock.latencies().items():
        print(f"| {label} | {measured * 1e3:.0f} ms | {predicted[label] / measured - 1:+.0%} |")


if __name__ == "__main__":
    main()
