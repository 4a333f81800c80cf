"""Measures `mlp-ratio` and `precision` on the zoo: python -m benchmarks.variants [PART...]"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

import graphopt
from benchmarks import zoo

CALIBRATION_ROWS = 87  # Just under 8,000 tokens.


def resize_focalnet(scratch: Path) -> None:
    result = graphopt.rewrite(
        zoo.ensure("focalnet-tiny"), ["depthwise", "mlp-ratio:ratio=1"], verify=False
    )
    loaded = tf.saved_model.load(str(result.save(scratch / "focalnet")))
    images = tf.constant(np.load(zoo.inputs("focalnet-tiny"))["images"])
    variables = list(loaded.trainable_variables)

    def loss() -> tf.Tensor:
        return -tf.nn.log_softmax(loaded.serve(images))[0, 0]

    with tf.GradientTape() as tape:
        before = loss()
    gradients, _ = tf.clip_by_global_norm(tape.gradient(before, variables), 1.0)
    for variable, gradient in zip(variables, gradients, strict=True):
        variable.assign_sub(0.01 * gradient)
    print(
        f"FocalNet-Tiny, ratio=1: {result.passes[-1].applied} blocks resized; one training step "
        f"takes the loss from {before:.3f} to {loss():.3f}"
    )


def resize_distilbert(scratch: Path) -> None:
    inputs = {name: array[:CALIBRATION_ROWS] for name, array in _text("calibration").items()}
    tokens = inputs["attention_mask"].sum()
    variants = {
        f"ratio=2, {tokens:,} calibration tokens": ("mlp-ratio:ratio=2", inputs),
        "ratio=2, by weight norm": ("mlp-ratio:ratio=2", None),
    }
    _compare_on_heldout(scratch, variants)


def lower_distilbert(scratch: Path) -> None:
    variants = {dtype: (f"precision:dtype={dtype}", None) for dtype in ("bfloat16", "float16")}
    _compare_on_heldout(scratch, variants)


def _compare_on_heldout(scratch: Path, variants: dict[str, tuple[str, dict | None]]) -> None:
    original = zoo.ensure("distilbert")
    expected = _logits(original)
    for label, (spec, inputs) in variants.items():
        result = graphopt.rewrite(original, spec, inputs=inputs, verify=False)
        actual = _logits(result.save(scratch / "distilbert", force=True))
        print(
            f"DistilBERT, {label}: "
            f"relative error {np.linalg.norm(actual - expected) / np.linalg.norm(expected):.3f}, "
            f"largest {np.abs(actual - expected).max() / np.abs(expected).max():.3f} of the scale, "
            f"{(actual.argmax(1) == expected.argmax(1)).sum()} of {len(actual)} labels kept"
        )


def _text(part: str) -> dict[str, np.ndarray]:
    return dict(np.load(zoo.ensure("distilbert").with_name(f"distilbert.{part}.npz")))


def _logits(path: Path) -> np.ndarray:
    loaded = tf.saved_model.load(str(path))
    return loaded.signatures["serving_default"](**_text("heldout"))["logits"].numpy()


PARTS = {
    "focalnet": resize_focalnet,
    "distilbert": resize_distilbert,
    "precision": lower_distilbert,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := [part for part in parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]}; choose from {', '.join(PARTS)}")
    with tempfile.TemporaryDirectory() as scratch:
        for part in parts:
            PARTS[part](Path(scratch))


if __name__ == "__main__":
    main()
