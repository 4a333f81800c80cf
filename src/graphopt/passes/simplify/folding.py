"""Computes ahead of time what the graph alone decides."""

import math
from collections.abc import Iterable

import numpy as np

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.effects import Effect
from graphopt.analysis.evaluate import evaluate
from graphopt.ir import Graph, Node, Value, types
from graphopt.limits import MAX_FOLDED_BYTES, MIB
from graphopt.rewriting import Op, Rewriter, rule
from graphopt.rewriting.patterns import Rule

_NEVER = op_kinds.STRUCTURAL | op_kinds.ops("Const Identity IdentityN NoOp")
_PLAIN = types.FLOATS | op_kinds.ops("bool int8 int16 int32 int64 uint8 complex64 complex128")
_ALWAYS_SMALL_BYTES = 4096


def rule_for(graphs: Iterable[Graph]) -> Rule:
    present = {op for graph in graphs for op in graph.op_types} | op_kinds.RESHAPES | {"Transpose"}
    ops = [op for op in present - _NEVER if not op.startswith(op_kinds.NEVER_FOLDED)]
    return rule(Op(ops, name="node"), checked=False)(fold_constant)


def fold_constant(rw: Rewriter, node: Node) -> list[Value] | None:
    if not node.outputs or not _PLAIN.issuperset(node.output_dtypes or ()):
        return None
    if rw.context.facts.effects.of(node) is not Effect.NONE or calls.has_custom_gradient(node):
        return None
    known = [array for value in node.outputs if (array := rw.fact(value).small) is not None]
    arrays = known if len(known) == len(node.outputs) else _evaluated(rw, node)
    return [rw.const(array) for array in arrays] if arrays else None


def _evaluated(rw: Rewriter, node: Node) -> list[np.ndarray] | None:
    constants = [known for value in node.inputs if (known := rw.fact(value).constant)]
    if not constants or len(constants) < len(node.inputs):
        return None
    read, written = _bytes(rw, node.inputs), _bytes(rw, node.outputs)
    if math.isinf(read + written) or any(rw.context.program.referenced_functions(node)):
        return None
    rw.require(
        max(read, written) <= MAX_FOLDED_BYTES,
        f"the constant would exceed the folding limit of {MAX_FOLDED_BYTES // MIB} MiB",
    )
    if written > max(read, _ALWAYS_SMALL_BYTES):
        return None  # Storing a fill or a broadcast would only make the file larger.
    return evaluate(node, [constant.array for constant in constants])


def _bytes(rw: Rewriter, values: list[Value]) -> float:
    return sum(
        types.byte_count(rw.shape(v), v.dtype if v.dtype in _PLAIN else None) for v in values
    )
