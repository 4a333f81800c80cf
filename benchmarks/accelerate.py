"""Times a Keras training step with and without `graphopt.accelerate`, and compares gradients.

python -m benchmarks.accelerate [--batch N] [--search] [focalnet-tiny] [convnext-tiny]
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

import graphopt
from benchmarks.zoo import focalnet, weights
from graphopt.measure.timing.paired import SpeedUp, Timer, interleave
from graphopt.measure.verification.gradients import compare_results
from graphopt.targets.tensorflow.training import GRADIENT

MODELS: dict[str, Callable[[], Any]] = {
    "focalnet-tiny": focalnet.build,
    "convnext-tiny": lambda: tf.keras.applications.ConvNeXtTiny(
        weights=None, classifier_activation=None
    ),
}


def gradient_step(model: Any, forward: Callable[..., Any], images: Any) -> Callable[[], Any]:
    labels = np.arange(len(images))

    @tf.function
    def step(x: Any) -> Any:
        with tf.GradientTape() as tape:
            logits = forward(x, training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        return tape.gradient(loss, model.trainable_variables)

    return lambda: step(images)


def gradient_error(plain: Callable[[], Any], fast: Callable[[], Any]) -> float:
    expected, actual = (
        {f"{GRADIENT}{index}": gradient.numpy() for index, gradient in enumerate(step())}
        for step in (plain, fast)
    )
    return max(found.error for found in compare_results(expected, actual, 1e-4))


def timer(step: Callable[[], Any]) -> Timer:
    def time_calls(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            step()
        return (time.perf_counter() - start) / count

    return time_calls


def report(name: str, batch: int, searches: bool) -> None:
    model = MODELS[name]()
    weights.randomize(model)
    images = tf.random.stateless_normal([batch, 224, 224, 3], [0, 0])
    start = time.perf_counter()
    fast = graphopt.accelerate(model, (images,), None if searches else ["depthwise"], train=True)
    print(f"{name}: accelerate took {time.perf_counter() - start:.0f} s\n{fast}")
    steps = [gradient_step(model, forward, images) for forward in (model, fast)]
    before = gradient_error(*steps)
    weights.randomize(model, seed=1)
    print(f"Gradients agree to {before:.1g}, and to {gradient_error(*steps):.1g} on new weights.")
    plain, rewritten = interleave([timer(step) for step in steps], seconds=0, min_rounds=5)
    medians = " to ".join(f"{statistics.median(times):.2f} s" for times in (plain, rewritten))
    print(f"Step at batch {batch}: {medians}, {SpeedUp.of(plain, rewritten)}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=" or ".join(MODELS))
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--search", action="store_true", help="let accelerate choose the passes")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - MODELS.keys():
        parser.error(f"unknown model {min(unknown)}; choose from {', '.join(MODELS)}")
    for name in arguments.names or MODELS:
        report(name, arguments.batch, arguments.search)


if __name__ == "__main__":
    main()
