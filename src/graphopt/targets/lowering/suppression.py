"""The suppression of boxes over a batch and its classes, from that for one list of boxes."""

import numpy as np

from graphopt.ir import Node, Value
from graphopt.rewriting import Any, Op, Rewriter, rule
from graphopt.rewriting.building import Builder, combine
from graphopt.rewriting.counting import counted_loop
from graphopt.targets.lowering.formulas import clipped, count_to

_NO_SCORE = float(np.finfo(np.float32).min)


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
    found = counted_loop(rw, "suppress", rows, [empty, boxes, scores, *node.inputs[4:]], step)[0]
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
