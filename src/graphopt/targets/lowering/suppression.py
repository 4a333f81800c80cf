"""The suppression of boxes that overlap."""

import math

import numpy as np

from graphopt.ir import Node, Value
from graphopt.rewriting import Any, Op, Rewriter, rule
from graphopt.rewriting.building import Builder, combine
from graphopt.rewriting.counting import counted_loop
from graphopt.targets.lowering.formulas import clipped, count_to

_NO_SCORE = float(np.finfo(np.float32).min)
_FAR_AWAY = -1e6
_SUPPRESSIONS = [f"NonMaxSuppression{version}" for version in ("", "V2", "V3", "V4", "V5")]


@rule(Op("NonMaxSuppressionV5", name="node"))
def refuse_soft_suppression(rw: Rewriter, node: Node) -> None:
    """ONNX has no soft suppression, and TFLite's still drops boxes that overlap too much."""
    rw.require(rw.constant(node.inputs[5]) == 0, "soft_nms_sigma is not zero")


@rule(Op(_SUPPRESSIONS, name="node"))
def cut_the_padding_off_a_selection(rw: Rewriter, node: Node) -> list[Value] | None:
    """TFLite's kernels always pad it."""
    if node.attr("pad_to_max_output_size"):
        return None
    if node.op.endswith("V5"):
        refuse_soft_suppression.build(rw, node)
    op, operands = node.op if node.op.endswith("V5") else "NonMaxSuppressionV4", node.inputs
    operands += [rw.const(node.attr("iou_threshold"))] if len(operands) < 4 else []
    operands += [rw.const(-math.inf)] if len(operands) < 5 else []
    operands[0], operands[3] = _with_areas(rw, operands[0]), _just_above(rw, operands[3])
    *padded, count = rw.node(op, *operands, pad_to_max_output_size=True).outputs
    kept = [rw.op("Slice", value, rw.const([0]), rw.vector([count])) for value in padded]
    return [*kept, count][: len(node.outputs)]


def _with_areas(rw: Rewriter, boxes: Value) -> Value:
    """TFLite selects a flat box again and again. Each becomes a box that overlaps no other."""
    top, left, bottom, right = rw.node("Split", rw.const(-1), boxes, num_split=4).outputs
    area = rw.op("Mul", rw.op("Sub", bottom, top), rw.op("Sub", right, left))
    places = rw.cast(count_to(rw, rw.op("Size", area)), boxes.dtype or "")
    places = rw.op("Reshape", places, rw.op("Shape", area))
    apart = rw.op("Sub", np.array([0, 0, 1, 1]) + _FAR_AWAY, rw.op("Mul", places, 2))
    return rw.op("SelectV2", rw.op("Equal", area, 0), apart, boxes)


def _just_above(rw: Rewriter, overlap: Value) -> Value:
    """TFLite also drops a box whose overlap equals the threshold."""
    return clipped(rw, rw.op("Mul", overlap, 1 + 2**-23), 1e-30, 1)


@rule(Op("CombinedNonMaxSuppression", Any("boxes"), Any("scores"), name="node"), checked=False)
def suppress_class_by_class(rw: Rewriter, node: Node, boxes: Value, scores: Value) -> list[Value]:
    """A loop fills a row of places for each image and class. Each image then keeps its best."""
    limits = (rw.known(rw.fact(v).integer, "a limit is not fixed") for v in node.inputs[2:4])
    each, total = limits
    classes, kinds = rw.static_dim(scores, 2), rw.static_dim(boxes, 2)
    batch, count, _ = rw.sizes(scores)
    each = min(each, count) if isinstance(count, int) else each
    total = (
        min(total, (rw.fact(node.inputs[2]).integer or 0) * classes)
        if node.attr("pad_per_class")
        else total
    )
    rows = rw.cast(combine(rw, "Mul", batch, classes), "int32")
    scores = rw.reshape(rw.transpose(scores, [0, 2, 1]), [-1, count])
    boxes = rw.reshape(rw.transpose(boxes, [0, 2, 1, 3]), [-1, count, 4])
    sharing = classes // kinds

    def step(build: Builder, row: Value, variables: list[Value]) -> list[Value]:
        found, boxes, scores, *thresholds = variables
        own = build.op("GatherV2", boxes, build.op("FloorDiv", row, sharing), 0)
        operands = own, build.op("GatherV2", scores, row, 0), build.const(each), *thresholds
        places, kept = build.node(
            "NonMaxSuppressionV4", *operands, pad_to_max_output_size=True
        ).outputs
        places = build.op("SelectV2", build.op("Less", np.arange(each), kept), places, -1)
        corner = build.vector([row, 0])
        found = build.op("XlaDynamicUpdateSlice", found, build.reshape(places, [1, each]), corner)
        return [found, *variables[1:]]

    empty = rw.op("Fill", rw.vector([rows, each]), -1)
    operands = _with_areas(rw, boxes), scores, _just_above(rw, node.inputs[4]), node.inputs[5]
    found = counted_loop(rw, "suppress", rows, [empty, *operands], step)[0]
    row = rw.op("ExpandDims", count_to(rw, rows), 1)
    places = rw.op("Maximum", found, 0)

    def flat(row: Value) -> Value:
        return rw.op("AddV2", rw.op("Mul", row, rw.cast(count, "int32")), places)

    ranked = rw.op("GatherV2", rw.reshape(scores, [-1]), flat(row), 0)
    ranked = rw.op("SelectV2", rw.op("GreaterEqual", found, 0), ranked, _NO_SCORE)
    width = classes * each
    best, order = rw.node("TopKV2", rw.reshape(ranked, [-1, width]), min(total, width)).outputs
    starts = rw.op("ExpandDims", rw.op("Mul", count_to(rw, batch), width), 1)
    owners = rw.reshape(flat(rw.op("FloorDiv", row, sharing)), [-1])
    chosen = rw.op("GatherV2", owners, rw.op("AddV2", order, starts), 0)
    corners = rw.op("GatherV2", rw.reshape(boxes, [-1, 4]), chosen, 0)
    corners = clipped(rw, corners, 0, 1) if node.attr("clip_boxes") else corners
    labels = rw.cast(rw.op("FloorDiv", order, each), "float32")
    is_real = rw.op("Greater", best, _NO_SCORE)

    def padded(x: Value, mask: Value) -> Value:
        pads = [[0, 0], [0, max(total - width, 0)], [0, 0]][: rw.rank(x)]
        return rw.op("Pad", rw.op("SelectV2", mask, x, 0), rw.const(pads))

    return [
        padded(corners, rw.op("ExpandDims", is_real, 2)),
        padded(best, is_real),
        padded(labels, is_real),
        rw.op("Sum", rw.cast(is_real, "int32"), 1),
    ]
