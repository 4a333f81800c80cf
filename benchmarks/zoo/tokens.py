"""The signature that the two text models share, and text encoded for it."""

from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.zoo.samples import Feeds

NAMES = ("input_ids", "attention_mask")
SIGNATURE = [tf.TensorSpec((None, None), tf.int32, name=name) for name in NAMES]


def encode(tokenizer: Any, texts: list[str], length: int | None = None) -> Feeds:
    """Pad or cut `texts` to `length` tokens, or pad them to the longest."""
    padding = "max_length" if length else "longest"
    encoded = tokenizer(texts, padding=padding, truncation=bool(length), max_length=length)
    return {name: np.asarray(encoded[name], dtype=np.int32) for name in NAMES}
