"""How often each kind of trial is drawn, and how the command line narrows that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

TENSORFLOW = "tensorflow"
# A SavedModel takes several times as long to write and to load, and a conversion longer still.
FORMATS = {"graph": 0.86, "tf1": 0.06, "tf2": 0.08}
TARGETS = {TENSORFLOW: 0.88, "onnx": 0.08, "tflite": 0.04}


@dataclass(frozen=True)
class Focus:
    """Each is empty for the usual mix."""

    passes: Sequence[str] = ()
    steps: Sequence[str] = ()
    formats: Sequence[str] = ()
    targets: Sequence[str] = ()
    gradients: bool = False
    """Whether every trainable result is differentiated, instead of a share of them."""


def draw(random: np.random.Generator, shares: Mapping[str, float], only: Sequence[str]) -> str:
    odds = np.array([share * (not only or name in only) for name, share in shares.items()])
    return str(random.choice(list(shares), p=odds / odds.sum()))
