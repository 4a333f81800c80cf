"""What Keras 2 and Keras 3 keep beside a call's arguments and results."""

import importlib
import sys
from typing import Any

from graphopt.tfapi.lazy import tf

_CONTEXT_VALUES = (bool, int, float, str, type(None))


def keras_of(candidate: object) -> Any:
    """The Keras package of a layer or model. None for anything else."""
    for package in filter(None, map(sys.modules.get, ("keras", "tf_keras"))):
        if isinstance(candidate, package.layers.Layer):
            return package
    return None


def is_keras_3(layer: Any) -> bool:
    return hasattr(keras_of(layer), "ops")


def layers_of(model: Any) -> list[Any]:
    """The model and every layer inside it."""
    return list(model._flatten_layers())


def call_losses(layer: Any) -> list[Any]:
    """The layer's own list of what `add_loss` and activity regularisers added in this call."""
    losses: list[Any] = layer._losses if is_keras_3(layer) else layer._eager_losses
    return losses


def mask_of(tensor: Any) -> Any:
    return getattr(tensor, "_keras_mask", None)


def set_mask(tensor: Any, mask: Any) -> None:
    if mask is not None:
        tensor._keras_mask = mask


def enclosing_call(model: Any) -> dict[str, Any] | None:
    """What a layer that is being called hands down, such as `training`. None outside of one."""
    if not is_keras_3(model):
        context = _internal(model, "engine.base_layer_utils").call_context()
        return {"training": context.training} if context.in_call else None
    state = _internal(model, "backend.common.global_state")
    context = state.get_global_attribute("current_call_ctx")
    return context and {k: v for k, v in vars(context).items() if k != "entry_layer"}


def can_be_traced(model: Any, leaves: list[Any]) -> bool:
    """False while Keras only works out shapes, or stands other values in for the variables."""
    if any("KerasTensor" in type(leaf).__name__ for leaf in leaves):
        return False
    if (
        is_keras_3(model)
        and _internal(model, "backend.common.stateless_scope").in_stateless_scope()
    ):
        return False
    handed_down = (enclosing_call(model) or {}).values()
    return tf.compat.v1.executing_eagerly_outside_functions() and all(
        isinstance(value, _CONTEXT_VALUES) for value in handed_down
    )


def compilation(model: Any) -> object:
    """An object that each `model.compile` replaces."""
    return getattr(model, "_compile_config", None)


def _internal(model: Any, module: str) -> Any:
    return importlib.import_module(f"{keras_of(model).__name__}.src.{module}")
