"""Ops that move data, and those that only seem to."""

import math

from graphopt.analysis import op_kinds
from graphopt.cost.formulas.work import BOOKKEEPING, Work, formula, one_pass, runs, total_bytes
from graphopt.cost.ops import FlatOp, Tensor

_ALWAYS_VIEWS = (
    op_kinds.RESHAPES
    | op_kinds.V1_CONTROL_FLOW
    | op_kinds.ops(
        "Identity IdentityN RefIdentity StopGradient PreventGradient Snapshot EnsureShape Bitcast "
        "GuaranteeConst PlaceholderWithDefault ReadVariableOp TensorListGetItem XlaSharding "
        "QuantizedReshape DebugGradientIdentity Print"
    )
)
_SLICES = op_kinds.ops("Slice StridedSlice Split SplitV Unpack")
_VIEWS_WHEN_AS_LARGE = (
    op_kinds.REDUCTIONS | op_kinds.ops("Pad PadV2 Tile BroadcastTo ConcatV2 Pack AddN")
) - {"EuclideanNorm"}


def is_view(op: FlatOp) -> bool:
    """Whether the outputs share the first input's memory."""
    if op.type in _ALWAYS_VIEWS:
        return True
    source, result = op.inputs[0], op.output
    if source.is_guessed or result.is_guessed:
        return False
    if op.type == "Cast":
        return source.dtype == result.dtype
    if op.type == "Transpose":
        order = op.inputs[1].integers
        if order is None or sorted(order) != list(range(len(source.shape))):
            return False
        moved = [axis for axis in order if source.shape[axis] != 1]
        return moved == sorted(moved)
    if op.type in ("Slice", "StridedSlice"):
        strides = op.inputs[3].integers if op.type == "StridedSlice" else [1]
        is_rows = len(result.shape) > 1 and source.shape[1:] == result.shape[1:]
        return set(strides or ()) == {1} and (is_rows or source.elements == result.elements)
    if op.type in ("Pack", "AddN") and len(op.inputs) > 1:
        return False
    return op.type in _VIEWS_WHEN_AS_LARGE and source.elements == result.elements


@formula(
    op_kinds.PLACEHOLDERS
    | op_kinds.VARIABLES
    | _ALWAYS_VIEWS
    | op_kinds.ops(
        "Const NoOp Shape ShapeN Size Rank VariableShape VarIsInitializedOp IsVariableInitialized "
        "Assert BroadcastArgs BroadcastGradientArgs ConcatOffset InvertPermutation ShapeOfArray "
        "AssignVariableOp DisableCopyOnRead TensorListReserve EmptyTensorList TensorListSetItem "
        "TensorListPushBack TensorListPopBack TensorListLength TensorListElementShape "
        "TensorArrayV3 TensorArrayReadV3 TensorArrayWriteV3 TensorArraySizeV3 TensorArrayCloseV3 "
        "StackV2 StackPushV2 StackPopV2 OptionalFromValue OptionalGetValue OptionalNone "
        "OptionalHasValue FakeParam HashTable HashTableV2 MutableHashTableV2 DataFormatVecPermute "
        "DataFormatDimMap StatelessRandomGetKeyCounter StatelessRandomGetAlg"
    )
)
def _bookkeeping(_: FlatOp) -> Work:
    return BOOKKEEPING


def _stretch(whole: Tensor, part: Tensor) -> int:
    """How many elements of `part` lie side by side in `whole`."""
    count = 1
    for big, small in zip(reversed(whole.shape), reversed(part.shape), strict=False):
        count *= small
        if big != small:
            break
    return count


@formula("Transpose ConjugateTranspose")
def _transpose(op: FlatOp) -> Work:
    source = op.inputs[0]
    order = op.inputs[1].integers or range(len(source.shape))[::-1]
    in_place = runs(source.shape, (axis == position for position, axis in enumerate(order)))
    stretch = in_place[-1][1] if in_place and in_place[-1][0] else 1
    return Work("transpose", (source.elements, stretch), bytes=2 * source.bytes)


@formula(
    "DepthToSpace SpaceToDepth SpaceToBatch SpaceToBatchND BatchToSpace BatchToSpaceND Reverse "
    "ReverseV2 ReverseSequence ExtractImagePatches ExtractVolumePatches MirrorPad MirrorPadGrad "
    "MatrixBandPart MatrixDiag MatrixDiagV3 MatrixDiagPart MatrixDiagPartV3 MatrixSetDiagV3 Diag "
    "DiagPart OneHot"
)
def _shuffle(op: FlatOp) -> Work:
    return one_pass(op, "move/shuffle", op.output, 0)


@formula(_SLICES | {"XlaDynamicSlice"})
def _slice(op: FlatOp) -> Work:
    source = op.inputs[op.type == "Split"]
    count = sum(tensor.elements for tensor in op.outputs)
    size = (count, _stretch(source, op.output))
    kernel = "move/split" if len(op.outputs) > 1 else "move/slice"
    return Work(kernel, size, bytes=2 * total_bytes(op.outputs))


@formula("Concat ConcatV2 Pack ParallelConcat QuantizedConcat Roll")
def _concatenate(op: FlatOp) -> Work:
    largest = max(op.inputs, key=lambda tensor: tensor.elements)
    size = (op.output.elements, _stretch(op.output, largest))
    return Work("move/concat", size, bytes=2 * op.output.bytes)


@formula("Pad PadV2 StridedSliceGrad")
def _pad(op: FlatOp) -> Work:
    source = op.inputs[-1 if op.type == "StridedSliceGrad" else 0]
    return one_pass(op, "move/pad", op.output, 0, _stretch(op.output, source))


@formula("Tile BroadcastTo")
def _tile(op: FlatOp) -> Work:
    return one_pass(op, "move/tile", op.output, 0)


@formula("Fill ZerosLike OnesLike Range LinSpace Empty SparseToDense ScatterNd")
def _fill(op: FlatOp) -> Work:
    return Work("move/fill", (op.output.elements,), bytes=op.output.bytes)


@formula(
    "Assign DeepCopy TensorListFromTensor TensorListStack TensorListGather TensorListScatterV2 "
    "TensorListScatterIntoExistingList TensorListConcatV2 TensorArrayGatherV3 TensorArrayScatterV3 "
    "TensorArrayConcatV3 TensorScatterUpdate TensorScatterAdd TensorScatterMax TensorScatterMin "
    "TensorStridedSliceUpdate XlaDynamicUpdateSlice DynamicStitch ParallelDynamicStitch "
    "DynamicPartition InplaceUpdate"
)
def copy(op: FlatOp) -> Work:
    largest = max(*op.inputs, *op.outputs, key=lambda tensor: tensor.bytes)
    return Work("move/copy", (largest.elements,), bytes=2 * largest.bytes)


@formula(
    "Gather GatherV2 GatherNd ResourceGather ResourceGatherNd SparseSegmentSum SparseSegmentMean "
    "SparseSegmentSqrtN"
)
def _gather(op: FlatOp) -> Work:
    """Only the rows that are asked for are read."""
    indices, count = op.inputs[1], op.output.elements
    axis = (op.inputs[2].integers or [0])[0] if op.type == "GatherV2" else None
    row = count / max(indices.elements, 1)
    if axis is not None:
        row = math.prod(op.inputs[0].shape[axis:][1:])
    return Work("gather", (count, row), bytes=2 * op.output.bytes + indices.bytes)


@formula(
    f"{resource}Scatter{action}"
    for resource in ("", "Resource")
    for action in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max", "NdUpdate", "NdAdd")
)
def _scatter(op: FlatOp) -> Work:
    _, indices, updates = op.inputs
    size = (updates.elements, updates.elements / max(indices.elements, 1))
    return Work("gather", size, updates.elements, 3 * updates.bytes + indices.bytes)
