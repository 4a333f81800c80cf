"""Write a Keras model as a SavedModel, the way its version of Keras tells users to."""

from pathlib import Path

import tensorflow as tf


def save(model: tf.keras.Model, path: Path) -> None:
    if hasattr(tf.keras, "ops"):  # Only Keras 3 has it.
        model.export(str(path), verbose=False)
    else:
        model.save(str(path), save_format="tf")
