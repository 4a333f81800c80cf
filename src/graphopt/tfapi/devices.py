"""Which device TensorFlow computes on in this process, and how exactly."""

import contextlib
from collections.abc import Iterator

from graphopt.tfapi.lazy import tf

GROWING_MEMORY = {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}
"""By default, the first process claims all of a GPU's memory."""


def has_gpu() -> bool:
    return bool(tf.config.list_physical_devices("GPU"))


def hide_gpus() -> None:
    """For good, and only before the first op has run."""
    tf.config.set_visible_devices([], "GPU")


def allow_tf32(is_allowed: bool) -> None:
    """TensorFloat-32 rounds a product's operands to 11 bits, which no check at 1e-4 survives."""
    tf.config.experimental.enable_tensor_float_32_execution(is_allowed)


@contextlib.contextmanager
def true_float32() -> Iterator[None]:
    was_allowed = tf.config.experimental.tensor_float_32_execution_enabled()
    allow_tf32(False)
    try:
        yield
    finally:
        allow_tf32(was_allowed)
