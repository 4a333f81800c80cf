"""What the loop passes and XLA gain: `python -m benchmarks.loops`."""

import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import tensorflow as tf

import graphopt
from benchmarks import zoo
from graphopt.measure.hosts import Host
from graphopt.measure.request import Request
from graphopt.measure.subject import subject_of
from graphopt.measure.timing.arena import Arena
from graphopt.measure.timing.paired import SpeedUp
from graphopt.measure.timing.workload import Workload
from graphopt.measure.verification.compare import TOLERANCE
from graphopt.targets.runner import Arrays

_TIDY = "simplify tied-embedding"


class Case(NamedTuple):
    export: Callable[[Path], tuple[Path, Arrays]]
    """Gives the model and its feeds. It may use the path, where the model may be already."""
    variants: dict[str, float | None]
    """Passes, and the speed-up over the first variant that they should reach."""


def _save(path: Path, function: Callable[..., object], weights: list, *specs: object) -> None:
    module = tf.Module()
    module.weights = weights
    module.serve = tf.function(function, input_signature=specs)
    tf.saved_model.save(module, str(path), signatures=module.serve)


def slice_loop(path: Path) -> tuple[Path, Arrays]:
    random = np.random.default_rng(0)
    w = tf.Variable(random.standard_normal((256, 1024), np.float32) / 16)

    def model(h: tf.Tensor) -> tf.Tensor:
        for _ in tf.range(100):
            h = tf.tanh(h @ w[:, 256:512])
        return h

    if not path.exists():
        _save(path, model, [w], tf.TensorSpec([None, 256]))
    return path, {"h": random.standard_normal((1, 256), np.float32)}


def lstm_gru(_: Path) -> tuple[Path, Arrays]:
    return zoo.ensure("lstm-gru"), dict(np.load(zoo.inputs("lstm-gru")))


def small_gpt2(path: Path) -> tuple[Path, Arrays]:
    """Four layers of width 256 with random weights, which write 112 tokens for 4 prompts."""
    ids = np.random.default_rng(0).integers(2, 2000, (4, 16), np.int32)
    if not path.exists():
        from transformers import GPT2Config, TFGPT2LMHeadModel

        sizes = {"n_layer": 4, "n_embd": 256, "n_head": 4, "n_positions": 128, "vocab_size": 2000}
        model = TFGPT2LMHeadModel(GPT2Config(**sizes, initializer_range=0.1))
        model.build()

        def generate(ids: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
            return model.generate(ids, attention_mask=mask, max_new_tokens=112, pad_token_id=0)

        _save(path, generate, list(model.weights), *[tf.TensorSpec([None, 16], tf.int32)] * 2)
    return path, {"ids": ids, "mask": np.ones_like(ids)}


CASES = {
    "slice-loop": Case(slice_loop, {"": None, "hoist-slices": 1.5}),
    "lstm-gru": Case(
        lstm_gru,
        {"": None, "hoist-slices": 1.2, "jit-cluster": 2.5, "hoist-slices jit-cluster": None},
    ),
    "gpt2": Case(small_gpt2, {_TIDY: None, f"{_TIDY} loop-caches": None}),
    "gpt2-xla": Case(
        small_gpt2, {f"{_TIDY} jit-cluster": None, f"{_TIDY} loop-caches jit-cluster": None}
    ),
}


def _prepare(case: Case, folder: Path) -> tuple[list[Path], Arrays]:
    name = case.export.__name__
    original, feeds = case.export(folder / name)
    paths = [folder / "+".join([name, *passes.split(), "result"]) for passes in case.variants]
    for passes, path in zip(case.variants, paths, strict=True):
        if not path.exists():
            graphopt.rewrite(original, passes.split(), output=path, verify=False)
    return paths, feeds


def _time(case: Case, paths: list[Path], feeds: Arrays, seconds: float) -> bool:
    """Returns whether every variant agrees with the first, and reaches its target."""
    with Arena(Host()) as arena:
        arena.workload = Workload([feeds])
        entrants = []
        for path in paths:
            with subject_of(path, Request()) as subject:
                entrants.append(arena.admit(subject, Request()))
        outputs = [array for each in entrants for array in each.enter()[0].values()]
        rounds = arena.race(entrants, seconds)
    is_met = True
    for (passes, target), times, output in zip(case.variants.items(), rounds, outputs, strict=True):
        speed_up = SpeedUp.of(rounds[0], times)
        agrees = np.abs(output - outputs[0]).max() <= TOLERANCE * np.abs(outputs[0]).max()
        verdict = "" if times is rounds[0] else str(speed_up)
        verdict += f"; target {target}x" * bool(target) + "; THE OUTPUTS DIFFER" * (not agrees)
        click.echo(f"  {passes or 'stock':48}{statistics.median(times) * 1e3:8.1f} ms  {verdict}")
        is_met &= agrees and speed_up.ratio >= (target or 0)
    return is_met


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--seconds", default=5.0, help="How long to time each case; 0 only builds it.")
@click.option("--keep", type=click.Path(path_type=Path), help="Keep and reuse the models here.")
def main(names: tuple[str, ...], seconds: float, keep: Path | None) -> None:
    """Exits with 1 when a pass misses its target or changes the outputs."""
    is_met = True
    with tempfile.TemporaryDirectory() as scratch:
        folder = keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name in names or CASES:
            click.echo(name)
            paths, feeds = _prepare(CASES[name], folder)
            is_met &= not seconds or _time(CASES[name], paths, feeds, seconds)
    raise SystemExit(not is_met)


if __name__ == "__main__":
    main()
