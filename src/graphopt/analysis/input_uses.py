"""What the ops that read an input demand of it, beyond its declared dtype and shape."""

from collections.abc import Container, Iterator

from graphopt.analysis import op_kinds
from graphopt.analysis.facts import Facts
from graphopt.analysis.origins import readers_through
from graphopt.ir import ARGUMENT, RESULT, Node, Shape, Value
from graphopt.ir.traversal import reachable

_KEEPS_SHAPE = op_kinds.UNARY | {"Identity"}
KEEPS_VALUES = op_kinds.RESHAPES | op_kinds.ops(
    "Identity Cast Transpose StridedSlice Slice Tile ConcatV2 Pad SelectV2 TensorListFromTensor "
    "TensorListGetItem"
)
_DECISIONS = (RESULT, "LoopCond", "LogicalAnd")
_DECODERS = op_kinds.ops("DecodeWav DecodeJpeg DecodePng DecodeImage ParseSingleExample")


def eventual_uses(
    facts: Facts, value: Value, through: Container[str] = KEEPS_VALUES
) -> Iterator[tuple[Node, int]]:
    """Each reader and its input slot, looking into bodies and past the ops in `through`."""

    def onward(current: Value) -> Iterator[Value]:
        for reader, slot in current.node.graph.uses(current):
            if reader.op in through:
                yield reader.output()
            elif reader.op != RESULT:
                inner = facts.calls.crossings.get((reader, slot), ())
                yield from (each for each in inner if each.node.op == ARGUMENT)

    for current in reachable([value], onward):
        yield from current.node.graph.uses(current)


def index_limit(facts: Facts, value: Value) -> int | None:
    """The rows of the smallest table that `value` looks up; None when it indexes none."""
    limits = (_rows(facts, reader) for reader, slot in eventual_uses(facts, value) if slot == 1)
    return min(filter(None, limits), default=None)


def demanded_shape(facts: Facts, value: Value) -> Shape:
    """The shape that the first particular reader needs; None when no reader is particular."""
    uses = eventual_uses(facts, value, _KEEPS_SHAPE)
    return next((s for use in uses if (s := _operand_shape(facts, *use)) is not None), None)


def may_bound_a_loop(facts: Facts, value: Value) -> bool:
    return any(
        (node.op in op_kinds.INEQUALITIES or node.op == "NotEqual") and _decides(node)
        for node, _ in eventual_uses(facts, value)
    )


def _decides(comparison: Node) -> bool:
    # TensorFlow squeezes a condition whose rank it does not know.
    forms = readers_through(comparison, ("Identity", "Squeeze"))
    return any(reader.op in _DECISIONS for form in forms for reader in form.output().readers)


def _rows(facts: Facts, node: Node) -> int | None:
    if node.op not in op_kinds.GATHERS or node.attr("batch_dims"):
        return None
    shape = facts.of(node.inputs[0]).content_shape
    axis = facts.of(node.inputs[2]).small if node.op == "GatherV2" else 0
    return shape[0] if shape and axis is not None and axis == 0 else None


def _operand_shape(facts: Facts, node: Node, slot: int) -> Shape:
    # A loop takes any condition that is not a scalar for true, and would never end.
    if node.op in _DECODERS or (node.op in op_kinds.INEQUALITIES and _decides(node)):
        return ()
    if node.op in op_kinds.CONVOLUTIONS and slot == 0:
        kernel = facts.of(node.inputs[1]).shape
        channels = kernel[2] if kernel and len(kernel) == 4 else None
        is_last = node.attr("data_format") == "NHWC"
        return (None, None, None, channels) if is_last else (None, channels, None, None)
    if node.op in ("MatMul", "_FusedMatMul") and slot < 2:
        weights = facts.of(node.inputs[1]).shape
        if slot == 0 and weights and len(weights) == 2 and not node.attr("transpose_a"):
            return (None, weights[node.attr("transpose_b")])
        return (None, None)
    return (None,) if (node.op, slot) in (("BiasAdd", 1), ("_FusedMatMul", 2)) else None
