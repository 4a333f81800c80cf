"""The subprocess that exports one model and its inputs into a staging directory."""

import importlib
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.zoo import catalog
from benchmarks.zoo.samples import Feeds, Samples


def export(name: str, staging: Path) -> None:
    entry = catalog.entry(name)
    tf.keras.utils.set_random_seed(0)
    module = importlib.import_module(f"benchmarks.zoo.{entry.module}")
    samples: Samples = getattr(module, entry.function)(staging / name)
    for batch in catalog.BATCHES:
        feeds = {key: value[:batch] for key, value in samples.feeds.items()}
        _save(staging / catalog.batch_file(name, batch), feeds)
    for kind in entry.extra_inputs:
        _save(staging / catalog.extra_file(name, kind), samples.extra[kind])


def _save(path: Path, feeds: Feeds) -> None:
    np.savez(path, allow_pickle=False, **feeds)


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))
