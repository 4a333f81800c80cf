"""FocalNet-Tiny under each experiment, alone and combined.

python -m benchmarks.focalnet_case_study [SECTION]... [--results FILE] [--chart FILE.svg]

Each section prints a Markdown table and keeps its rows in the results file.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import graphopt
from benchmarks import zoo
from graphopt.measure.request import Request
from graphopt.measure.subject import ModelSource, subject_of
from graphopt.measure.timing.paired import SpeedUp, interleave
from graphopt.passes.jit_cluster import WHOLE
from graphopt.targets import find_target
from graphopt.targets.tensorflow.tf2 import Tf2Runner
from graphopt.targets.tensorflow.training import TrainingRunner

Rows = list[dict[str, Any]]

MODEL = "focalnet-tiny"
COMBINED = ["depthwise", "simplify:share_bodies=true", "hoist-slices"]
LIGHT_OPS = "jit-cluster:ops=elementwise"
EXPERIMENTS = {
    "stock": [],
    "jit: each focal layer": [r"jit-cluster:scope=/focal_level\d"],
    "jit: each modulation block": [r"jit-cluster:scope=_modulation(_\d+)?/"],
    "jit: the third stage": ["jit-cluster:scope=/stage2_"],
    "jit: the whole model": [WHOLE],
    "hoisted gate slices": ["hoist-slices"],
    "MLP ratio 4 to 1": ["mlp-ratio:ratio=1"],
    "depthwise": ["depthwise"],
    "depthwise, hoisted": COMBINED,
    "depthwise, hoisted, jit on light ops": [*COMBINED, LIGHT_OPS],
    "all of these, MLP ratio 1": ["mlp-ratio:ratio=1", *COMBINED, LIGHT_OPS],
}
BATCHES = (1, 4, 8)
SIDES = (100, 200, 300, 500, 1000, 3000, 10_000)


def images(batch: int = 1) -> dict[str, np.ndarray]:
    one = np.load(zoo.inputs(MODEL))["images"]
    return {"images": one.repeat(batch, axis=0)}


def rewritten(passes: Sequence[str]) -> ModelSource:
    if not passes:
        return zoo.ensure(MODEL)
    result = graphopt.rewrite(zoo.ensure(MODEL), passes, verify=False)
    if idle := [report.name for report in result.passes if not report.applied]:
        raise RuntimeError(f"{idle[0]} in {passes} changed nothing, so the experiment is void")
    return result.model


def calls_of(passes: Sequence[str]) -> tuple[Callable[[dict], Any], Callable[[dict], Any]]:
    """The forward pass and the training step of one loaded model."""
    with subject_of(rewritten(passes), Request()) as subject:
        runner = TrainingRunner(subject.loaders()[0], compiled=WHOLE in passes)
        signature = subject.signature(None)
    return partial(Tf2Runner.run, runner, signature), partial(runner.run, signature)


def race(calls: Sequence[Callable[[], Any]], rounds: int) -> list[tuple[float, float]]:
    """For each call, its milliseconds and its paired speed-up over the first."""

    def time_calls(call: Callable[[], Any], count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        return (time.perf_counter() - start) / count

    for call in calls:
        call()
    times = interleave([partial(time_calls, call) for call in calls], 0, rounds)
    return [(1e3 * statistics.median(own), SpeedUp.of(times[0], own).ratio) for own in times]


def experiments() -> Rows:
    feeds = images()
    forwards, steps = zip(*map(calls_of, EXPERIMENTS.values()), strict=True)
    forward = race([partial(call, feeds) for call in forwards], 6)
    training = race([partial(call, feeds) for call in steps], 3)
    columns = ("Experiment", "Forward ms", "Forward speed-up", "Step ms", "Step speed-up")
    return [
        dict(zip(columns, (name, *first, *second), strict=True))
        for name, first, second in zip(EXPERIMENTS, forward, training, strict=True)
    ]


def parallelism() -> Rows:
    """The cost model's total work against its longest chain of dependent ops."""
    rows = []
    for name in ("stock", "depthwise"):
        model = rewritten(EXPERIMENTS[name])
        for train in (False, True):
            estimate = graphopt.estimate(model, inputs=images(), train=train)
            rows.append(
                {
                    "Model": name,
                    "Pass": "training step" if train else "forward",
                    "Total work ms": 1e3 * estimate.work_seconds,
                    "Critical path ms": 1e3 * estimate.critical_path_seconds,
                    "Most to gain": estimate.parallelism,
                }
            )
    return rows


def batches() -> Rows:
    (stock, _), (forward, step) = calls_of([]), calls_of(["depthwise"])
    rows = []
    for batch in BATCHES:
        feeds = images(batch)
        times = race([partial(call, feeds) for call in (stock, forward, step)], 2)
        kernels = graphopt.profile(rewritten(["depthwise"]), calls=1, inputs=feeds).by_type()
        total = sum(group.measured_seconds for group in kernels)
        rows.append(
            {
                "Batch": batch,
                "Stock ms/image": times[0][0] / batch,
                "Depthwise ms/image": times[1][0] / batch,
                "Its step ms/image": times[2][0] / batch,
                "Its top kernels": ", ".join(
                    f"{group.name} {group.measured_seconds / total:.0%}" for group in kernels[:4]
                ),
            }
        )
    return rows


def exports() -> Rows:
    feeds, source = images(), zoo.ensure(MODEL)
    with tempfile.TemporaryDirectory() as scratch:
        lite = graphopt.export(source, "tflite", Path(scratch, "model.tflite"), inputs=feeds)
        interpreter = find_target("tflite", "export").loader(lite.output).load()
        compiled = graphopt.export(source, "aot", Path(scratch, "aot"), inputs=feeds, verify=False)
        subprocess.run(["make", "-s", "-C", compiled.output, f"BUILD={scratch}"], check=True)
        feeds["images"].tofile(Path(scratch, "images.in"))
        program = Path(scratch, "run_model")
        calls = [
            partial(calls_of([])[0], feeds),
            partial(interpreter.run, lite.signature, feeds),
            partial(subprocess.run, [program, scratch], check=True),
            partial(subprocess.run, [program], capture_output=True),  # It only starts and exits.
        ]
        stock, tflite, aot, start = (milliseconds for milliseconds, _ in race(calls, 6))
    times = {"stock": stock, "TFLite, in LiteRT": tflite, "AOT": aot - start}
    return [{"Runtime": k, "Forward ms": ms, "Speed-up": stock / ms} for k, ms in times.items()]


def crossover() -> Rows:
    """`reduce_sum(x + y * z)`, which XLA turns into one loop without temporaries."""

    def fused(x: Any, y: Any, z: Any) -> Any:
        return tf.reduce_sum(x + y * z)

    functions = [tf.function(fused, jit_compile=compiled) for compiled in (False, True)]
    rows = []
    for side in SIDES:
        inputs = [tf.random.stateless_uniform([side, side], [seed, 0]) for seed in range(3)]
        plain, xla = race([partial(f, *inputs) for f in functions], 8)
        rows.append(
            {"Side": side, "TensorFlow ms": plain[0], "XLA ms": xla[0], "XLA speed-up": xla[1]}
        )
    return rows


SECTIONS = {f.__name__: f for f in (experiments, parallelism, batches, exports, crossover)}


def markdown(rows: Rows) -> str:
    def cell(value: Any) -> str:
        return f"{value:.{0 if value >= 100 else 2}f}" if isinstance(value, float) else str(value)

    lines = [list(rows[0]), ["---"] * len(rows[0]), *(map(cell, row.values()) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def draw(rows: Rows, file: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 5.5), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(rows))
    series = (("Forward", "forward", "#9ecae1", -0.2), ("Step", "training step", "#08519c", 0.2))
    for column, label, colour, shift in series:
        ratios = [row[f"{column} speed-up"] for row in rows]
        bars = axes.barh(places + shift, ratios, 0.4, label=label, color=colour)
        axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
    axes.set_yticks(places, [row["Experiment"] for row in rows])
    axes.set_xlabel("Speed-up of FocalNet-Tiny over the stock model")
    axes.axvline(1, color="grey", linewidth=0.8, zorder=0)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": MODEL}):
        figure.savefig(file, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--results", type=Path, default=Path("build/focalnet-case-study.json"))
    parser.add_argument("--chart", type=Path, help="draw the experiments into this file")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - SECTIONS.keys():
        parser.error(f"unknown section {min(unknown)}; choose from {', '.join(SECTIONS)}")
    file = arguments.results
    file.parent.mkdir(parents=True, exist_ok=True)
    results = json.loads(file.read_text()) if file.exists() else {}
    for name in arguments.sections or SECTIONS:
        results[name] = SECTIONS[name]()
        file.write_text(json.dumps(results, indent=1))
        print(f"## {name}\n\n{markdown(results[name])}\n", flush=True)
    if arguments.chart:
        draw(results.get("experiments") or experiments(), arguments.chart)


if __name__ == "__main__":
    main()
