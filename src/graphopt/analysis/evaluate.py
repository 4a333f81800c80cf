"""Runs a node's kernel on arrays."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from graphopt.ir import Node
from graphopt.tfapi.kernels import run_kernel
from graphopt.tfapi.lazy import Proto

DESCRIPTIVE_ATTRS = frozenset({"_output_shapes", "_class"})


def evaluate(node: Node, arrays: Sequence[np.ndarray], **attrs: Any) -> list[np.ndarray] | None:
    """The node's outputs, or None if it cannot run. `attrs` replace the node's own."""
    op_def, dtypes = node.op_def, node.output_dtypes
    if op_def is None or dtypes is None:
        return None
    for declared in op_def.attr:
        # Exports strip default attributes, and eager execution does not put all of them back.
        is_known = declared.name in node.attrs or declared.HasField("default_value")
        if is_known and declared.name not in attrs:
            attrs[declared.name] = _eager_attr(node, declared)
    return run_kernel(node.op, arrays, attrs, len(dtypes))


def _eager_attr(node: Node, declared: Proto) -> Any:
    proto = node.attrs.get(declared.name, declared.default_value)
    if declared.type == "type":
        return proto.type
    return list(proto.list.type) if declared.type == "list(type)" else node.attr(declared.name)


def attr_key(node: Node, names: Iterable[str] | None = None) -> tuple[Hashable, ...]:
    """Equal for two nodes of one op that agree in these attributes, by default the public ones."""
    chosen = sorted(public_attrs(node) if names is None else names)
    return tuple((name, node.attrs[name].SerializeToString(deterministic=True)) for name in chosen)


def public_attrs(node: Node) -> dict[str, Proto]:
    """Without the notes that TensorFlow's tools leave on a node."""
    return {name: attr for name, attr in node.attrs.items() if not name.startswith("_")}
