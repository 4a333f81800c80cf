"""Traces a Keras model, together with what Keras passes beside arguments: masks and losses."""

import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from graphopt.errors import InputError
from graphopt.live.sources import Call
from graphopt.tfapi import keras_state
from graphopt.tfapi.lazy import tf


class KerasSource:
    def __init__(self, model: Any) -> None:
        backend = keras_state.keras_of(model).backend.backend()
        if backend != "tensorflow":
            raise InputError(f"Keras runs on {backend} here. Set KERAS_BACKEND=tensorflow.")
        self._model = model
        self._call = type(model).__call__
        self._functions: dict[Hashable, Any] = {}
        self._takes_any_size = True

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
        leaves = tf.nest.flatten((args, kwargs))
        if not keras_state.can_be_traced(self._model, leaves):
            return None
        packed = (args, kwargs, [keras_state.mask_of(leaf) for leaf in leaves])
        return Call(self._traced(packed), packed, {}, self._finish)

    def run_original(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._call(self._model, *args, **kwargs)

    def _traced(self, packed: tuple[Any, ...]) -> Any:
        """One trace for all sizes where the model's code allows that, or else one for each."""
        if self._takes_any_size:
            with contextlib.suppress(Exception):  # A real fault shows again just below.
                return self._function(True).get_concrete_function(*_any_batch(packed))
        function = self._function(False).get_concrete_function(*packed)
        self._takes_any_size = False
        return function

    def _function(self, generalises: bool) -> Any:
        """Freezing a batch norm, or a caller's `training`, changes the graph but no argument."""
        handed_down = keras_state.enclosing_call(self._model) or {}
        frozen = [not layer.trainable for layer in keras_state.layers_of(self._model)]
        key = generalises, tuple(handed_down.items()), tuple(np.flatnonzero(frozen))
        if key not in self._functions:
            self._functions[key] = tf.function(self._forward, reduce_retracing=generalises)
        return self._functions[key]

    def _forward(self, args: Any, kwargs: Any, masks: list[Any]) -> tuple[Any, ...]:
        for leaf, mask in zip(tf.nest.flatten((args, kwargs)), masks, strict=True):
            keras_state.set_mask(leaf, mask)
        with _collected_losses(self._model) as losses:
            outputs = self._call(self._model, *args, **kwargs)
        return outputs, [keras_state.mask_of(leaf) for leaf in tf.nest.flatten(outputs)], losses

    def _finish(self, returned: tuple[Any, ...]) -> Any:
        outputs, masks, losses = returned
        for leaf, mask in zip(tf.nest.flatten(outputs), masks, strict=True):
            keras_state.set_mask(leaf, mask)
        is_outermost = keras_state.enclosing_call(self._model) is None
        for index, layer in enumerate(keras_state.layers_of(self._model)):
            own = keras_state.call_losses(layer)
            own[:] = [*([] if is_outermost else own), *losses.get(index, ())]
        return outputs


@contextlib.contextmanager
def _collected_losses(model: Any) -> Iterator[dict[int, list[Any]]]:
    """Takes the losses that a traced call adds out of the layers, by the layer's position."""
    earlier = {id(x): list(keras_state.call_losses(x)) for x in keras_state.layers_of(model)}
    added: dict[int, list[Any]] = {}
    try:
        yield added
    finally:
        for index, layer in enumerate(keras_state.layers_of(model)):
            own, before = keras_state.call_losses(layer), earlier.get(id(layer), [])
            if new := [loss for loss in own if not any(loss is old for old in before)]:
                added[index] = new
            own[:] = before


def _any_batch(packed: tuple[Any, ...]) -> Any:
    """With a spec of unknown first size in place of each tensor that has the batch's."""

    def is_batched(leaf: Any) -> bool:
        return isinstance(leaf, np.ndarray | tf.Tensor) and bool(tf.TensorShape(leaf.shape).rank)

    batch = next((leaf.shape[0] for leaf in tf.nest.flatten(packed) if is_batched(leaf)), None)

    def relaxed(leaf: Any) -> Any:
        if is_batched(leaf) and leaf.shape[0] == batch:
            return tf.TensorSpec([None, *leaf.shape[1:]], leaf.dtype)
        return leaf

    return tf.nest.map_structure(relaxed, packed)


class Loops:
    """Runs the model's own `fit`, `evaluate` and `predict` with another forward pass."""

    _STEPS = ("train_step", "test_step", "predict_step")
    _FUNCTIONS = ("train_function", "test_function", "predict_function")

    def __init__(self, model: Any, forward: Callable[..., Any]) -> None:
        self._model = model
        self._rerouted = type(
            type(model).__name__,
            (type(model),),
            {"__call__": lambda _, *args, **kwargs: forward(*args, **kwargs)},
        )
        self._compilation: object = None
        self._functions: dict[str, Any] = {}

    def run(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        model, attributes = self._model, vars(self._model)
        if self._compilation is not keras_state.compilation(model):
            self._compilation, self._functions = keras_state.compilation(model), {}
        own = {
            name: attributes[name] for name in self._STEPS + self._FUNCTIONS if name in attributes
        }
        attributes.update({name: self._rerouting(getattr(model, name)) for name in self._STEPS})
        attributes.update({name: self._functions.get(name) for name in self._FUNCTIONS})
        try:
            return getattr(model, method)(*args, **kwargs)
        finally:
            self._functions = {name: attributes.pop(name) for name in self._FUNCTIONS}
            for name in self._STEPS:
                del attributes[name]
            attributes.update(own)
            if self._compilation is not keras_state.compilation(model):  # A callback compiled it.
                attributes.update(dict.fromkeys(self._FUNCTIONS))

    def _rerouting(self, step: Callable[..., Any]) -> Callable[..., Any]:
        """Only inside a step, so that a callback that saves the model finds it as it was."""

        def rerouted_step(*args: Any, **kwargs: Any) -> Any:
            original = type(self._model)
            object.__setattr__(self._model, "__class__", self._rerouted)
            try:
                return step(*args, **kwargs)
            finally:
                object.__setattr__(self._model, "__class__", original)

        return rerouted_step
