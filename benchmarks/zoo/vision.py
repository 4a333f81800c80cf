"""The image classifiers: 224x224 `images` in, 1000 logits out."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from benchmarks.zoo import focalnet, weights
from benchmarks.zoo.samples import ROWS, Samples
from benchmarks.zoo.saving import save

SIZE = 224
# ConvNeXt and EfficientNet normalise raw pixels themselves; the others expect that done.
PIXELS = (0.0, 255.0)
CENTRED = (-1.0, 1.0)


def focalnet_tiny(path: Path) -> Samples:
    return _export(focalnet.build(image_size=SIZE), path, CENTRED)


def convnext_tiny(path: Path) -> Samples:
    return _export(_application(tf.keras.applications.ConvNeXtTiny), path, PIXELS)


def convnext_tiny_fresh(path: Path) -> Samples:
    return _export(_application(tf.keras.applications.ConvNeXtTiny), path, PIXELS, fresh=True)


def mobilenet_v2(path: Path) -> Samples:
    return _export(_application(tf.keras.applications.MobileNetV2), path, CENTRED)


def efficientnet_b0(path: Path) -> Samples:
    return _export(_application(tf.keras.applications.EfficientNetB0), path, PIXELS)


def resnet_50(path: Path) -> Samples:
    return _export(_application(tf.keras.applications.ResNet50), path, CENTRED)


def _application(builder: Callable[..., tf.keras.Model]) -> tf.keras.Model:
    images = tf.keras.Input((SIZE, SIZE, 3), name="images")
    return builder(weights=None, input_tensor=images, classifier_activation=None)


def _export(
    model: tf.keras.Model, path: Path, bounds: tuple[float, float], fresh: bool = False
) -> Samples:
    if not fresh:
        weights.randomize(model)
        weights.calibrate(model, _images(16, bounds, seed=1))
    save(model, path)
    return Samples({"images": _images(ROWS, bounds, seed=2)})


def _images(count: int, bounds: tuple[float, float], seed: int) -> NDArray[np.float32]:
    """Noise at several scales: white noise alone pools to the same logits for every image."""
    rng = np.random.default_rng(seed)
    cells = (1, 4, 16, 56, SIZE)
    total = np.zeros((count, SIZE, SIZE, 3))
    for cell in cells:
        noise = rng.normal(size=(count, SIZE // cell, SIZE // cell, 3))
        total += noise.repeat(cell, axis=1).repeat(cell, axis=2)
    unit = 0.5 + 0.5 * np.tanh(total / np.sqrt(len(cells)))
    low, high = bounds
    return np.asarray(low + (high - low) * unit, dtype=np.float32)
