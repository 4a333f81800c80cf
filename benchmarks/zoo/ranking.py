"""A click model of 39 inputs, each with small ops of its own, so that its cost is dispatch."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.zoo import weights
from benchmarks.zoo.samples import ROWS, Samples
from benchmarks.zoo.saving import save

NUMBERS, CATEGORIES = 13, 26
WIDTH = 16

layers = tf.keras.layers


def export(path: Path) -> Samples:
    rng = np.random.default_rng(2)
    feeds, inputs, features = {}, {}, []
    for name in (f"number_{index}" for index in range(NUMBERS)):
        feeds[name] = rng.standard_normal((ROWS, 1), dtype=np.float32)
        inputs[name] = tf.keras.Input((1,), name=name)
        features.append(layers.Dense(WIDTH)(layers.Dense(WIDTH, activation="relu")(inputs[name])))
    for name in (f"category_{index}" for index in range(CATEGORIES)):
        size = int(rng.integers(10, 20000))
        feeds[name] = rng.integers(size, size=(ROWS, 1))
        inputs[name] = tf.keras.Input((1,), dtype="int64", name=name)
        table = layers.Embedding(size, WIDTH, embeddings_initializer="random_normal")
        features.append(layers.Flatten()(table(inputs[name])))
    crossed = deep = joined = layers.Concatenate()(features)
    for _ in range(2):
        crossed = joined * layers.Dense(joined.shape[-1])(layers.Dense(32)(crossed)) + crossed
    for width in (128, 64):
        deep = layers.ReLU()(layers.BatchNormalization()(layers.Dense(width)(deep)))
    score = layers.Dense(1, activation="sigmoid")(layers.Concatenate()([crossed, deep]))
    model = tf.keras.Model(inputs, score, name="ranking")
    weights.randomize(model)
    save(model, path)
    return Samples(feeds)
