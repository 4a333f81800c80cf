"""The ranges that a model was trained with, as QuantizeLinear and DequantizeLinear."""

import numpy as np

from graphopt.analysis.facts import Facts
from graphopt.analysis.weight_values import WeightValues
from graphopt.ir import Node
from graphopt.targets.lowering.quantising import is_trained_range
from graphopt.targets.onnx.cuts import Cut, Inliner
from graphopt.targets.onnx.writer import Writer

_LAST = 255


def range_cut(facts: Facts, node: Node) -> Cut | None:
    """Weights are unsigned too: only a signed one saturates on x86 without VNNI."""
    if not is_trained_range(node):
        return None
    x, *ends = node.inputs
    weights = WeightValues(facts)
    low, high = [weights.computed(end) for end in ends] or (node.attr("min"), node.attr("max"))
    if low is None or high is None:
        return None
    first, known = int(node.attr("narrow_range")), weights.computed(x)
    step = np.maximum(np.float32(high - low) / (_LAST - first), np.finfo(np.float32).tiny)
    zero = np.clip(np.floor(first - low / step + 0.5), first, _LAST)

    def write(writer: Writer, _: Inliner, inputs: list[str], outputs: list[str]) -> None:
        scaling = writer.constant(step, np.float32), writer.constant(zero, np.uint8)
        axis = {"axis": -1} if np.ndim(step) else {}
        if known is not None:
            levels = np.clip(np.floor(known / step + zero + 0.5), first, _LAST)
            stored = writer.weight(levels.astype(np.uint8), x.node.name)
        else:
            least = writer.constant((first - zero) * step, np.float32)
            inside = writer.op("Max", inputs[0], least) if first else inputs[0]
            stored = writer.op("QuantizeLinear", inside, *scaling, **axis)
        writer.node("DequantizeLinear", [stored, *scaling], outputs, **axis)

    return Cut([] if known is not None else [x], node.outputs, write)
