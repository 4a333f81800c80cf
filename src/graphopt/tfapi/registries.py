"""Which ops are defined, and which of them TensorFlow and XLA have CPU kernels for."""

import math
from collections.abc import Callable
from functools import cache

from graphopt.tfapi.lazy import LazyModule, Proto, eager_context, tf

_kernels = LazyModule("tensorflow.python.framework.kernels")
_registry = LazyModule("tensorflow.python.framework.op_def_registry")
_found: dict[str, Proto] = {}

TypeAttr = Callable[[str], str | list[str] | None]
"""Gives the dtype, or the dtypes, in a type attribute. None stands for any."""


def has_cpu_kernel(op: str, attr: TypeAttr) -> bool:
    return _has_kernel(op, attr, "CPU") or _has_kernel(op, attr, "DEFAULT")


def has_xla_kernel(op: str, attr: TypeAttr) -> bool:
    return _has_xla() and _has_kernel(op, attr, "XLA_CPU_JIT")


def _has_kernel(op: str, attr: TypeAttr, device: str) -> bool:
    # Some kernels, such as DepthToSpace's, are also chosen by an attribute that is no type.
    op_def = registered_op(op)
    typed = {declared.name for declared in op_def.attr if "type" in declared.type} if op_def else ()

    def fits(name: str, allowed: frozenset[str]) -> bool:
        given = (attr(name) or []) if name in typed else []
        return allowed.issuperset([given] if isinstance(given, str) else given)

    return any(all(fits(*limit) for limit in kernel.items()) for kernel in _limits(op, device))


@cache
def _limits(op: str, device: str) -> list[dict[str, frozenset[str]]]:
    """For each kernel, the dtypes that its type attributes may have."""
    return [
        {
            limit.name: frozenset(tf.as_dtype(enum).name for enum in limit.allowed_values.list.type)
            for limit in kernel.constraint
            if limit.allowed_values.list.type
        }
        for kernel in _kernels.get_registered_kernels_for_op(op).kernel
        if kernel.device_type == device
    ]


def xla_keeps_nan() -> bool:
    """Against a constant bound, as TensorFlow does. That depends on the release."""
    return math.isnan(_bounded_nan() or 0)


def _has_xla() -> bool:
    """XLA registers its kernels when it first compiles."""
    return _bounded_nan() is not None


@cache
def _bounded_nan() -> float | None:
    """What a compiled Relu6 makes of a NaN. None without XLA."""
    try:
        with eager_context.eager_mode(), tf.device("CPU:0"):
            bounded = tf.function(tf.nn.relu6, jit_compile=True, autograph=False)
            return float(bounded(tf.fill([16], math.nan))[0])
    except tf.errors.OpError:
        return None


def registered_op(op: str) -> Proto | None:
    """The OpDef of `op`. Misses are not remembered, since a library may register it later."""
    if op not in _found:
        op_def = _registry.get(op)
        if op_def is None:
            return None
        _found[op] = op_def
    return _found[op]
