"""Exports a folder of real models beside the stock converters: `python -m benchmarks.real_exports`.

The folder is the one that `tests/test_corpus.py` reads, with its `manifest.json`.
"""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import click
import numpy as np

import graphopt
from graphopt.errors import RunError
from graphopt.formats import detect
from graphopt.tfapi.lazy import tf
from graphopt.workers.worker import Worker

_SECONDS = 300
_CONVERTS, _AFTER_CUT = "converts", "after the cut"


@click.command()
@click.argument("folder", type=Path)
@click.argument("names", nargs=-1)
@click.option("--to", "targets", type=click.Choice(["onnx", "tflite"]), multiple=True)
@click.option("--verbose", is_flag=True, help="Print each refusal.")
def main(folder: Path, names: tuple[str, ...], targets: tuple[str, ...], verbose: bool) -> None:
    """A result counts only if `verify` finds that it agrees. The exit status is 1 if graphopt
    refuses what a stock converter converts, names no step that works, or `inspect` is wrong."""
    click.echo("| Model | Target | Stock converter | graphopt | inspect |\n|---|---|---|---|---|")
    totals, faults = Counter[str](), 0
    for entry in json.loads((folder / "manifest.json").read_text()):
        if not entry["runs"] or (names and entry["name"] not in names):
            continue
        for target in targets or ("onnx", "tflite"):
            with tempfile.TemporaryDirectory() as scratch:
                case = _Case(folder, entry, target, Path(scratch))
                stock, (own, refusal) = case.stock(), case.exported()
                is_right = case.predicted() == (own == _CONVERTS)
            totals.update([f"{target}, stock: {stock}", f"{target}, graphopt: {own}"])
            faults += not is_right or own == "no step" or (stock == _CONVERTS and own != stock)
            verdict = "right" if is_right else "wrong"
            click.echo(f"| {entry['name']} | {target} | {stock} | {own} | {verdict} |")
            if verbose and refusal:
                click.echo(refusal, err=True)
    click.echo("\n".join(f"{what}: {count}" for what, count in sorted(totals.items())))
    sys.exit(1 if faults else 0)


class _Case:
    def __init__(self, folder: Path, entry: dict[str, Any], target: str, scratch: Path) -> None:
        self._entry, self._target, self._scratch = entry, target, scratch
        self._path = folder / entry["path"]
        specs = entry.get("inputs") or {}
        feeds = {
            name: np.ones(spec["shape"], spec["dtype"])
            for name, spec in specs.items()
            if not entry["feeds"]
        }
        self._options: dict[str, Any] = {
            "inputs": folder / entry["feeds"] if entry["feeds"] else feeds
        }
        if self._path.is_dir():
            self._options |= {"tags": entry["tags"], "signature": entry["signature"]}
        else:
            self._options["outputs"] = [*entry["outputs"], *(entry.get("init_ops") or ())]

    def predicted(self) -> bool | None:
        return graphopt.inspect(self._path, self._target, **self._options).works

    def exported(self) -> tuple[str, str]:
        if not (refusal := self._refusal(self._target)):
            return _CONVERTS, ""
        if (cut := re.search(r"--pass ('cut:.*?'|cut:\S+)\.( |$)", refusal)) is not None:
            outcome, second = _AFTER_CUT, self._refusal(self._target, passes=shlex.split(cut[1]))
        elif "--no-verify" in refusal:
            outcome, second = "unverified", self._refusal(self._target, verify=False)
        else:
            outcome = "as a GraphDef"
            second = self._refusal("graphdef") if "--to graphdef" in refusal else "No step."
        return "no step" if second else outcome, f"{refusal} {second}"

    def _refusal(self, target: str, **how: Any) -> str:
        try:
            output = self._scratch / f"own.{target}"
            graphopt.export(self._path, target, output, **how, **self._options)
        except graphopt.GraphoptError as error:
            return str(error)
        return ""

    def stock(self) -> str:
        output = self._scratch / f"stock.{self._target}"
        try:
            with Worker() as worker:
                worker.call(_convert, self._path, self._entry, output, timeout=_SECONDS)
        except RunError:
            return "fails"
        try:
            return _CONVERTS if graphopt.verify(self._path, output, **self._options) else "is wrong"
        except graphopt.GraphoptError:
            return "does not load"


def _convert(path: Path, entry: dict[str, Any], output: Path) -> None:
    """As each converter's documentation says."""
    inputs, outputs = entry.get("inputs") or {}, entry["outputs"]
    if path.is_file():  # Both want a binary file.
        graph_def, path = detect.parse(path)[1], output.with_suffix(".pb")
        path.write_bytes(graph_def.SerializeToString())
    if output.suffix == ".onnx":
        command = [sys.executable, "-m", "tf2onnx.convert", "--opset", "17", "--output", output]
        if path.is_dir():
            command += ["--saved-model", path, "--signature_def", entry["signature"]]
            command += ["--tag", ",".join(entry["tags"])]
        else:
            command += ["--graphdef", path, "--inputs", ",".join(inputs)]
            command += ["--outputs", ",".join(outputs)]
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
    elif path.is_dir():
        converter = tf.lite.TFLiteConverter.from_saved_model(
            str(path), [entry["signature"]], entry["tags"]
        )
        output.write_bytes(converter.convert())
    else:
        shapes = {name.removesuffix(":0"): spec["shape"] for name, spec in inputs.items()}
        fetched = [name.removesuffix(":0") for name in outputs]
        converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(
            str(path), list(shapes), fetched, shapes
        )
        output.write_bytes(converter.convert())


if __name__ == "__main__":
    from benchmarks import real_exports  # A worker cannot find a function of __main__.

    real_exports.main()
