"""Which ops TensorFlow's CPU device and TFLite's file format have."""

from functools import cache

from graphopt.tfapi.lazy import LazyModule

_kernels = LazyModule("tensorflow.python.framework.kernels")
_schema = LazyModule("tensorflow.lite.python.schema_py_generated")


def cpu_kernels() -> dict[str, list[dict[str, frozenset[int]]]]:
    """For each kernel of each op, the dtype enums that its type attributes may have."""
    found: dict[str, list[dict[str, frozenset[int]]]] = {}
    for kernel in _kernels.get_all_registered_kernels().kernel:
        if kernel.device_type in ("CPU", "DEFAULT"):
            limits = {c.name: frozenset(c.allowed_values.list.type) for c in kernel.constraint}
            found.setdefault(kernel.op, []).append(limits)
    return found


@cache
def tflite_builtins() -> frozenset[str]:
    """Names such as DEPTHWISE_CONV_2D."""
    return frozenset(name for name in vars(_schema.BuiltinOperator) if name.isupper())
