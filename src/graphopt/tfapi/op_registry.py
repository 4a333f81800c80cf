"""TensorFlow's table of op definitions."""

from graphopt.tfapi.lazy import LazyModule, Proto

_registry = LazyModule("tensorflow.python.framework.op_def_registry")
_found: dict[str, Proto] = {}


def registered_op(op: str) -> Proto | None:
    """The OpDef of `op`. Misses are not remembered, since a library may register it later."""
    if op not in _found:
        op_def = _registry.get(op)
        if op_def is None:
            return None
        _found[op] = op_def
    return _found[op]
