"""A signature's forward and backward pass. The gradients come back among the outputs."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from graphopt.errors import RunError, reported
from graphopt.ir import Signature
from graphopt.targets.runner import Arrays, Loader
from graphopt.targets.tensorflow.tf2 import Tf2Runner, to_arrays, to_tensors
from graphopt.tfapi.lazy import tf

GRADIENT = "gradient of "
"""What the name of each gradient starts with."""


class TrainingRunner(Tf2Runner):
    def __init__(self, loader: Loader, compiled: bool = False) -> None:
        super().__init__(loader)
        self._compiled = compiled
        self._steps: dict[str, Any] = {}

    def run(self, signature: Signature, feeds: Mapping[str, np.ndarray]) -> Arrays:
        with reported("The training step fails"):
            if signature.name not in self._steps:
                function = self.loaded.signatures[signature.name]
                self._steps[signature.name] = _traced_step(function, self._compiled)
            outputs, gradients = self._steps[signature.name](to_tensors(feeds))
            # Gradients are as large as the model, and a real step does not copy them.
            return {**to_arrays(outputs), **{k: np.asarray(g) for k, g in gradients.items()}}

    def close(self) -> None:
        super().close()
        self._steps.clear()


def with_gradients(forward: Callable[[], Any], sources: Mapping[str, Any]) -> tuple[Any, dict]:
    """The outputs, and each source's gradient of a fixed random weighting of them."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(list(sources.values()))
        outputs = forward()
    leaves = tf.nest.flatten(outputs, expand_composites=True)
    floats = [leaf for leaf in leaves if tf.is_tensor(leaf) and leaf.dtype.is_floating]
    # A plain sum would have no gradient behind a softmax or a normalisation.
    weights = [
        tf.cast(tf.random.stateless_normal(tf.shape(output), [index, 0]), output.dtype)
        for index, output in enumerate(floats)
    ]
    found = tape.gradient(floats, list(sources.values()), weights) if floats and sources else []
    return outputs, {
        GRADIENT + name: tf.convert_to_tensor(gradient)
        for name, gradient in zip(sources, found, strict=False)
        if gradient is not None
    }


def by_name(variables: Iterable[Any]) -> dict[str, Any]:
    """TensorFlow lets variables share a name, so repeats are numbered."""
    seen: Counter[str] = Counter()
    named = {}
    for variable in variables:
        name = variable.name.removesuffix(":0")
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name} ({seen[name]})"] = variable
    return named


def _traced_step(function: Any, compiled: bool) -> Any:
    variables = by_name(v for v in function.trainable_variables if v.dtype.is_floating)

    def step(feeds: dict[str, Any]) -> tuple[Any, dict]:
        return with_gradients(lambda: function(**feeds), variables)

    # One trace serves every input shape, as it does in the forward pass.
    specs = dict(function.structured_input_signature[1] or {})
    traced = tf.function(
        step, [specs] if specs else None, autograph=False, jit_compile=compiled or None
    )
    if not variables or (specs and not traced.get_concrete_function().structured_outputs[1]):
        raise RunError(
            "No floating-point output depends on a trainable variable, so there is nothing to "
            "train. Use a model that is not frozen, or leave out --train"
        )
    return traced
