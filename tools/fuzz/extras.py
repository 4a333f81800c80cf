"""What a TF2 SavedModel holds beside its signature: assets, metadata and an exported setter."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf


def add_extras(module: tf.Module, random: np.random.Generator, folder: Path, has_setter: bool):
    """The module has a `temperature`, which its signature reads."""
    if random.random() < 0.4:
        (folder / "labels.txt").write_text("ash\nelm\noak\n")
        module.labels = tf.saved_model.Asset(str(folder / "labels.txt"))
    if random.random() < 0.5:
        module.language, module.is_cased = tf.Variable("en"), tf.Variable(True)
    if random.random() < 0.5:
        limits = module.limits = [tf.Variable(value) for value in (-1.0, 0.5, 4.0)]
        module.span = tf.function(lambda: limits[2] - limits[1], input_signature=[])
    if random.random() < 0.5 and has_setter:
        assign = module.temperature.assign
        module.set_temperature = tf.function(lambda t: assign(t), [tf.TensorSpec([])])


def use_extras(loaded: Any) -> dict[str, np.ndarray]:
    """Read whatever is there, and call the setter."""
    found = {name: getattr(loaded, name, None) for name in ("language", "is_cased")}
    if hasattr(loaded, "labels"):
        found["labels"] = tf.io.read_file(loaded.labels)
    if hasattr(loaded, "limits"):
        found["limits"], found["span"] = tf.stack(list(loaded.limits)), loaded.span()
    if hasattr(loaded, "set_temperature"):
        found["set_temperature"] = loaded.set_temperature(0.25)
    return {name: np.asarray(value.numpy()) for name, value in found.items() if value is not None}
