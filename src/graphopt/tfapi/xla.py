"""Which ops XLA has a CPU kernel for."""

from collections.abc import Callable
from functools import cache

from graphopt.tfapi.lazy import LazyModule, tf

_context = LazyModule("tensorflow.python.eager.context")
_kernels = LazyModule("tensorflow.python.framework.kernels")


@cache
def _type_limits() -> dict[str, list[dict[str, frozenset[str]]]]:
    """For each kernel of each op, the dtypes that its type attributes may have."""
    try:
        # XLA registers its kernels when it first compiles.
        with _context.eager_mode(), tf.device("CPU:0"):
            tf.function(tf.negative, jit_compile=True, autograph=False)(tf.constant(1.0))
    except tf.errors.OpError:
        return {}
    limits: dict[str, list[dict[str, frozenset[str]]]] = {}
    for kernel in _kernels.get_all_registered_kernels().kernel:
        if kernel.device_type == "XLA_CPU_JIT":
            limits.setdefault(kernel.op, []).append(
                {c.name: _names(tuple(c.allowed_values.list.type)) for c in kernel.constraint}
            )
    return limits


@cache
def _names(enums: tuple[int, ...]) -> frozenset[str]:
    return frozenset(tf.as_dtype(enum).name for enum in enums)


def has_xla_kernel(op: str, attr: Callable[[str], str | list[str] | None]) -> bool:
    """`attr` gives the dtype, or the dtypes, in a type attribute."""

    def fits(name: str, allowed: frozenset[str]) -> bool:
        given = attr(name) or []
        return allowed.issuperset([given] if isinstance(given, str) else given)

    return any(
        all(fits(name, allowed) for name, allowed in kernel.items())
        for kernel in _type_limits().get(op, ())
    )
