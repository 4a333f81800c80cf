"""One node as strings, numbers and booleans."""

import hashlib
import re
from typing import Any

import numpy as np

from graphopt.analysis.effects import Effect
from graphopt.analysis.facts import Facts, Scope
from graphopt.display import printable
from graphopt.ir import Node, attrs, types
from graphopt.limits import MAX_FOLDED_BYTES
from graphopt.tfapi.lazy import Proto

ATTR = "attr:"
"""In front of the name of each of an op's own attributes."""

_SHOWN_ELEMENTS = 8
_LONGEST_TEXT = 200
_EFFECTS = {Effect.READS: "reads", Effect.WRITES: "writes"}


def described(facts: Facts, node: Node, scope: Scope | None) -> dict[str, Any]:
    """Without a scope, it has no shapes."""
    is_call = node.op in facts.program.functions
    data: dict[str, Any] = {
        "op": printable(_unnumbered(node.op) if is_call else node.op),
        "node": printable(node.name),
        "function": printable(node.graph.name),
    }
    if node.output_dtypes:
        data["dtype"] = " ".join(node.output_dtypes)
    if scope is not None and node.output_dtypes != []:
        known = [scope.of(value) for value in node.outputs or [node.output()]]
        shapes = (fact.shape if fact.handle is None else fact.handle.shape for fact in known)
        data["shape"] = " ".join(map(types.format_shape, shapes))
    if effect := _EFFECTS.get(facts.effects.of(node)):
        data["state"] = effect
    if key := facts.variables.keys.get(node):
        data["variable"] = printable(key)
    if node.device:
        data["device"] = printable(node.device)
    declared = node.op_def.attr if node.op_def is not None else ()
    defaults = {each.name: each.default_value for each in declared}
    for name, attr in sorted(node.attrs.items()):
        if (not name.startswith("_") or name.startswith("_Xla")) and defaults.get(name) != attr:
            data[ATTR + printable(name)] = _attr_text(attr)
    return data


def digest(array: np.ndarray) -> str:
    """Equal for arrays of the same dtype, shape and bits."""
    found = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
    if array.dtype == object:
        found.update(repr(array.tolist()).encode())
    else:
        found.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return found.hexdigest()[:16]


def tensor_value(tensor: Proto) -> np.ndarray | None:
    """None for one that is too large to write out, holds handles, or is malformed."""
    if attrs.tensor_bytes(tensor) > max(MAX_FOLDED_BYTES, tensor.ByteSize()):
        return None
    try:
        return attrs.decode_tensor(tensor)
    except (TypeError, ValueError):
        return None


def _unnumbered(function: str) -> str:
    """TensorFlow numbers its functions anew in each export, and loading adds a prefix."""
    return re.sub(r"^(__inference_)+|(_\d+)+$", "", function)


def _attr_text(attr: Proto) -> str:
    if functions := list(attrs.function_names(attr)):
        text = ", ".join(map(_unnumbered, functions))
    elif attr.HasField("tensor") or attr.list.tensor:
        text = ", ".join(map(_tensor_text, attr.list.tensor or [attr.tensor]))
    elif attr.HasField("shape") or attr.list.shape:
        shapes = map(types.shape_from_proto, attr.list.shape or [attr.shape])
        text = " ".join(map(types.format_shape, shapes))
    else:
        text = str(np.float32(attr.f) if attr.HasField("f") else attrs.decode(attr))
    # Cut short or spelled out, two texts may look alike.
    if len(text) > _LONGEST_TEXT or not text.isprintable():
        cut = "..." * (len(text) > _LONGEST_TEXT)
        text = f"{text[:_LONGEST_TEXT]}{cut} #{digest(np.array(text, object))}"
    return printable(text)


def _tensor_text(tensor: Proto) -> str:
    """The same values give the same text, however the file encodes them."""
    array = tensor_value(tensor)
    if array is not None and array.size <= _SHOWN_ELEMENTS:
        items = ", ".join(map(str, array.flat))
        if array.ndim < 2:
            return f"[{items}]" if array.ndim else items
        return f"{types.format_shape(array.shape)} of {items}"
    if array is None:
        array = np.frombuffer(tensor.SerializeToString(deterministic=True), np.uint8)
    return f"{types.format_shape(types.shape_from_proto(tensor.tensor_shape))} #{digest(array)}"
