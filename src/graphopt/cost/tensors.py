"""Turns facts about an op's outputs into tensors with concrete shapes."""

from graphopt.analysis import op_kinds
from graphopt.analysis.effects import Effect
from graphopt.analysis.fact import Fact
from graphopt.analysis.facts import Scope
from graphopt.cost.formulas.movement import is_view
from graphopt.cost.ops import FlatOp, Origin, Tensor
from graphopt.ir import Shape, Value, types


def described(fact: Fact, dtype: str | None, origin: Origin) -> Tensor:
    dtype = (dtype or "float32").removesuffix("_ref")
    return Tensor(
        _concrete(fact.shape),
        dtype,
        origin,
        value=fact.small,
        is_guessed=types.element_count(fact.shape) is None and dtype not in types.HANDLES,
        is_handle=dtype in types.HANDLES,
    )


def outputs_of(op: FlatOp, scope: Scope, effect: Effect, has_static_inputs: bool) -> list[Tensor]:
    node = op.node
    assert node is not None
    values = node.outputs
    if node.output_dtypes is None:
        ports = max((port for port, _, _ in node.graph.data_edges(node)), default=0) + 1
        values = [Value(node, port) for port in range(ports)]
    origin = _origin(op, effect, has_static_inputs)
    for value in values:
        fact = scope.of(value)
        tensor = described(fact, value.dtype, origin)
        tensor.producer = op
        if op.type in op_kinds.SHAPE_QUERIES and tensor.value is None:
            tensor.origin = Origin.INPUT
        if value.port and "BatchNorm" in op.type:
            tensor.is_guessed = False  # Scratch space, whose size TensorFlow leaves open.
        if tensor.is_handle:
            _as_contents(tensor, op, fact)
        op.outputs.append(tensor)
    if op.inputs and op.outputs and is_view(op):
        for tensor in op.outputs:
            tensor.view_of = op.inputs[0].buffer
            if tensor.is_handle and op.type not in ("TensorListSetItem", "TensorListPushBack"):
                tensor.shape, tensor.dtype = op.inputs[0].shape, op.inputs[0].dtype
    return op.outputs


def loop_variable(merge: FlatOp) -> Tensor:
    first = merge.inputs[0]
    tensor = Tensor(first.shape, first.dtype, Origin.INPUT, merge, view_of=first.buffer)
    tensor.is_guessed, tensor.is_handle = first.is_guessed, first.is_handle
    merge.outputs = [tensor]
    return tensor


def _origin(op: FlatOp, effect: Effect, has_static_inputs: bool) -> Origin:
    if op.type in op_kinds.VARIABLES:
        return Origin.WEIGHT
    if op.type in op_kinds.PLACEHOLDERS or op.type in ("Merge", "RefMerge"):
        return Origin.INPUT
    if effect is not Effect.NONE and op.type not in op_kinds.VARIABLE_READS:
        is_v1_read = op.inputs and effect is Effect.READS and op.type not in op_kinds.RANDOM
        if not is_v1_read:
            return Origin.INPUT
    origin = max((tensor.origin for tensor in op.inputs), default=Origin.CONSTANT)
    if op.type in op_kinds.SHAPE_QUERIES and (has_static_inputs or origin is Origin.WEIGHT):
        return Origin.CONSTANT
    return origin


def _as_contents(tensor: Tensor, op: FlatOp, fact: Fact) -> None:
    held = fact.handle
    if op.type == "VarHandleOp":
        tensor.shape, tensor.dtype = _concrete(op.attr("shape")), op.attr("dtype")
    elif held is not None and not held.is_unwritten and op.type.startswith("TensorList"):
        tensor.shape = (held.length or op.repeats, *_concrete(held.shape))
        tensor.dtype = op.attr("element_dtype", "float32")


def _concrete(shape: Shape) -> tuple[int, ...]:
    return tuple(1 if size is None else size for size in shape or ())
