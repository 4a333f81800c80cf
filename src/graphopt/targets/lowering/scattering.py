"""Scatters and segment reductions, with repeated, negative and absent indices."""

import numpy as np

from graphopt.ir import Node, Value, types
from graphopt.rewriting import Any, Op, Rewriter, rule
from graphopt.targets.lowering.formulas import count_to

_UNSORTED = [f"UnsortedSegment{name}" for name in ("Sum", "Max", "Min", "Prod")]
_ZERO_WHERE_EMPTY = [
    *(f"Segment{name}" for name in ("Mean", "Max", "Min")),
    *(f"SparseSegment{n}{suffix}" for n in ("Mean", "SqrtN") for suffix in ("", "WithNumSegments")),
]


@rule(Op("ScatterNd", Any("indices"), Any("updates"), Any("shape")))
def scatter_by_adding(rw: Rewriter, indices: Value, updates: Value, shape: Value) -> Value | None:
    """TensorFlow adds up the updates of a repeated index."""
    if updates.dtype in ("bool", "string"):
        return None
    return rw.op(
        "TensorScatterAdd", rw.op("Fill", shape, rw.const(0, updates.dtype)), indices, updates
    )


@rule(Op("TensorScatterUpdate", Any("x"), Any("indices"), Any("updates")))
def update_by_gathering(rw: Rewriter, x: Value, indices: Value, updates: Value) -> Value | None:
    """The TFLite converter blends by multiplying: a NaN stays, and repeated updates add up."""
    if rw.shape(x) is None or (depth := (rw.shape(indices) or (None,))[-1]) is None:
        return None
    sizes = rw.sizes(x)
    indices = rw.reshape(rw.cast(indices, "int32"), [-1, depth])
    columns = rw.node("Unpack", indices, num=depth, axis=1)
    places, rows = columns.output(), rw.cast(sizes[0], "int32")
    for column, size in zip(columns.outputs[1:], sizes[1:], strict=False):
        places, rows = rw.op("AddV2", rw.op("Mul", places, size), column), rw.op("Mul", rows, size)
    # Old rows and updates in one table, from which each row takes the last entry that names it.
    table = [rw.reshape(value, [-1, *sizes[depth:]]) for value in (x, updates)]
    entries = rw.op("AddV2", count_to(rw, rw.size_of(places, 0)), rows)
    last = rw.op("Maximum", rw.op("UnsortedSegmentMax", entries, places, rows), count_to(rw, rows))
    return rw.reshape(rw.op("GatherV2", rw.op("ConcatV2", table, 0), last, 0), sizes)


@rule(Op(["DynamicStitch", "ParallelDynamicStitch"], name="node"))
def stitch_by_scattering(rw: Rewriter, node: Node) -> Value:
    """tf2onnx gives a row for each index, even for a repeated one."""
    count = node.attr("N")
    indices, data = node.inputs[:count], node.inputs[count:]
    row = rw.sizes(data[0])[rw.rank(indices[0]) :]
    places = rw.op("ConcatV2", [rw.reshape(each, [-1, 1]) for each in indices], 0)
    rows = rw.op("ConcatV2", [rw.reshape(each, [-1, *row]) for each in data], 0)
    length = rw.op("Maximum", rw.op("AddV2", rw.op("Max", places, rw.const([0, 1])), 1), 0)
    empty = rw.op("Fill", rw.vector([length, *row]), rw.const(0, rows.dtype))
    return rw.op("TensorScatterUpdate", empty, places, rows)


@rule(Op("SparseToDense", Any("indices"), Any("shape"), name="node"))
def index_sparse_by_int64(rw: Rewriter, node: Node, indices: Value, shape: Value) -> Value | None:
    if indices.dtype == "int64":
        return None
    wide = [rw.cast(value, "int64") for value in (indices, shape)]
    return rw.like(node, [*wide, *node.inputs[2:]], Tindices="int64").output()


@rule(Op(_UNSORTED, Any("x"), Any("ids"), Any("count"), name="node"))
def drop_negative_segments(rw: Rewriter, node: Node, x: Value, ids: Value, count: Value) -> Value:
    """They go to a spare segment, since tf2onnx would count them from the end."""
    count = rw.cast(count, "int32")
    if rw.rank(ids) != 1:
        x, ids = rw.reshape(x, [-1, *rw.sizes(x)[rw.rank(ids) :]]), rw.reshape(ids, [-1])
    ids = rw.cast(ids, "int32")
    ids = rw.op("SelectV2", rw.op("Less", ids, 0), count, ids)
    result = rw.op(
        "GatherV2", rw.op(node.op, x, ids, rw.op("AddV2", count, 1)), count_to(rw, count), 0
    )
    if x.dtype in types.FLOATS - {"bfloat16"} and node.op.endswith(("Max", "Min")):
        # An empty segment holds the last finite number.
        last = float(np.finfo(types.numpy_dtype(x.dtype or "")).max)
        bound, last = ("Maximum", -last) if node.op.endswith("Max") else ("Minimum", last)
        return rw.op(bound, result, last)
    return result


@rule(Op(_ZERO_WHERE_EMPTY, name="node"))
def zero_empty_segments(rw: Rewriter, node: Node) -> Value:
    result = rw.like(node).output()
    ids = node.inputs[2 if node.op.startswith("Sparse") else 1]
    ones = rw.op("Fill", rw.op("Shape", ids), 1.0)
    members = rw.op("UnsortedSegmentSum", ones, ids, rw.size_of(result, 0))
    members = rw.reshape(members, [-1] + [1] * (rw.rank(node.inputs[0]) - 1))
    return rw.op("SelectV2", rw.op("Greater", members, 0), result, 0)


@rule(Op("DenseBincount", Any("ids"), Any("size"), Any("weights"), name="node"))
def count_by_comparing(rw: Rewriter, node: Node, ids: Value, size: Value, weights: Value) -> Value:
    """Keras' multi-hot and counting encodings."""
    bins = rw.cast(count_to(rw, rw.cast(size, "int32")), ids.dtype or "")
    hits = rw.cast(rw.op("Equal", rw.op("ExpandDims", ids, -1), bins), weights.dtype or "")
    if node.attr("binary_output"):
        return rw.op("Minimum", rw.op("Sum", hits, -2), 1)
    if 0 not in (rw.shape(weights) or ()):
        hits = rw.op("Mul", hits, rw.op("ExpandDims", weights, -1))
    return rw.op("Sum", hits, -2)


@rule(Op("SegmentSum", Any("x"), Any("ids")))
def sum_segments_with_gaps(rw: Rewriter, x: Value, ids: Value) -> Value:
    """TFLite's kernel refuses ids that skip a number."""
    ids = rw.cast(ids, "int32")
    count = rw.op("Maximum", rw.op("AddV2", rw.op("Max", ids, 0), 1), 0)
    return rw.op("UnsortedSegmentSum", x, ids, count)
