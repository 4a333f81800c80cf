"""A U-Net that segments images of any size that 16 divides."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.zoo import weights
from benchmarks.zoo.samples import ROWS, Samples
from benchmarks.zoo.saving import save

SIZE = 192
WIDTHS = (16, 32, 64, 128)
CLASSES = 4

layers = tf.keras.layers


def export(path: Path) -> Samples:
    x = images = tf.keras.Input((None, None, 3), name="images")
    skipped = []
    for width in WIDTHS:
        skipped.append(_block(x, width))
        x = layers.MaxPooling2D()(skipped[-1])
    x = _block(x, 2 * WIDTHS[-1])
    for width in reversed(WIDTHS):
        x = layers.Conv2DTranspose(width, 2, strides=2)(x)
        x = _block(layers.Concatenate()([x, skipped.pop()]), width)
    model = tf.keras.Model(images, layers.Conv2D(CLASSES, 1)(x), name="unet")
    pixels = np.random.default_rng(2).uniform(-1, 1, (ROWS, SIZE, SIZE, 3)).astype(np.float32)
    weights.randomize(model)
    weights.calibrate(model, pixels[:2])
    save(model, path)
    return Samples({"images": pixels})


def _block(x: tf.Tensor, width: int) -> tf.Tensor:
    for _ in range(2):
        x = layers.Conv2D(width, 3, padding="same", use_bias=False)(x)
        x = layers.ReLU()(layers.BatchNormalization()(x))
    return x
