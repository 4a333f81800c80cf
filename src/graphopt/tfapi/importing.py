"""TensorFlow's import in half the time, for a process that graphopt owns."""

import gc
import sys

_KERAS_HOOK = "keras.src.optimizers"
"""TensorFlow imports this at once, and goes on if it cannot."""


def import_without_keras() -> None:
    """Keras 3 adds nothing to a stored model's run, but brings SciPy and Matplotlib with it.

    Code that asks for Keras later still gets it.
    """
    hides_keras = _KERAS_HOOK not in sys.modules
    if hides_keras:
        sys.modules[_KERAS_HOOK] = None  # type: ignore[assignment]
    gc.disable()
    try:
        import tensorflow  # noqa: F401
    finally:
        # The modules live as long as the process, so no collection needs to visit them.
        gc.freeze()
        gc.enable()
        if hides_keras:
            del sys.modules[_KERAS_HOOK]
