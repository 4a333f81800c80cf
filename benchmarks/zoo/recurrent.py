"""An LSTM followed by a GRU, each of which exports as a 200-step loop."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.zoo import weights
from benchmarks.zoo.samples import ROWS, Samples
from benchmarks.zoo.saving import save

STEPS = 200
FEATURES = 128
UNITS = 256
CLASSES = 10


def export(path: Path) -> Samples:
    sequence = tf.keras.Input((STEPS, FEATURES), name="sequence")
    x = tf.keras.layers.LSTM(UNITS, return_sequences=True, name="lstm")(sequence)
    x = tf.keras.layers.GRU(UNITS, name="gru")(x)
    logits = tf.keras.layers.Dense(CLASSES, name="logits")(x)
    model = tf.keras.Model(sequence, logits, name="lstm_gru")
    weights.randomize(model)
    save(model, path)
    rng = np.random.default_rng(2)
    return Samples({"sequence": rng.standard_normal((ROWS, STEPS, FEATURES), dtype=np.float32)})
