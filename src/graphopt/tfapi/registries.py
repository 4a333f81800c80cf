"""Which ops TensorFlow's CPU device has."""

from functools import cache

from graphopt.tfapi.lazy import LazyModule

_kernels = LazyModule("tensorflow.python.framework.kernels")


@cache
def cpu_kernels(op: str) -> list[dict[str, frozenset[int]]]:
    """For each kernel of the op, the dtype enums that its type attributes may have."""
    return [
        {c.name: frozenset(c.allowed_values.list.type) for c in kernel.constraint}
        for kernel in _kernels.get_registered_kernels_for_op(op).kernel
        if kernel.device_type in ("CPU", "DEFAULT")
    ]
