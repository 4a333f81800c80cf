"""Loops that are an LSTM, GRU or RNN layer, as ONNX's one op for each."""

from functools import partial

from graphopt.analysis.facts import Facts
from graphopt.analysis.loops import Bound, Loop
from graphopt.analysis.weight_values import WeightValues
from graphopt.ir import Node
from graphopt.rewriting.recognisers.recurrent import RecurrentLayer, match_layer
from graphopt.targets.onnx.cuts import Cut, Inliner
from graphopt.targets.onnx.masking import Packing
from graphopt.targets.onnx.writer import Writer, element_type

_TO_THE_END = 2**62


def recurrent_cut(facts: Facts, node: Node) -> Cut | None:
    loop = Loop.at(facts.scope(node.graph), node)
    if loop is None or (layer := match_layer(loop, WeightValues(facts), masked=True)) is None:
        return None
    if any(value.dtype == "variant" for value in node.inputs):
        return None
    return Cut(node.inputs, node.outputs, partial(_write, loop, layer))


def _write(
    loop: Loop,
    layer: RecurrentLayer,
    writer: Writer,
    _: Inliner,
    inputs: list[str],
    outputs: list[str],
) -> None:
    node, cell, first = loop.node, layer.cell, writer.constant([0])
    limits = [_limit(writer, loop, bound, inputs) for bound in loop.bounds]
    trips = writer.op("Max", first, writer.op("Min", *limits))

    def is_whole(index: int) -> bool:
        return (
            bool(loop.trips) and loop.trips == (loop.outer.shape(node.inputs[index]) or (None,))[0]
        )

    def taken(index: int) -> str:
        steps = (
            inputs[index] if is_whole(index) else writer.op("Slice", inputs[index], first, trips)
        )
        return steps if loop.trips else _at_least_one(writer, steps, trips)

    def if_it_ran(value: str, index: int) -> str:
        if loop.trips:
            return value
        return writer.op("Where", writer.op("Greater", trips, first), value, inputs[index])

    packing = None if layer.mask is None else Packing(writer, taken(layer.mask))
    steps = packing.packed(taken(layer.sequence)) if packing else taken(layer.sequence)
    weights = [writer.weight(array[None]) for array in (cell.kernel, cell.recurrent, cell.bias)]
    initial = [writer.op("Unsqueeze", inputs[index], first) for index in cell.states]
    every, *final = (writer.name(f"{node.name}/{cell.op}") for _ in range(len(initial) + 1))
    operands = [steps, *weights, packing.lengths if packing else "", *initial]
    writer.node(cell.op, operands, [every, *final], **cell.attributes)
    every = writer.op("Squeeze", every, writer.constant([1]))

    results = dict(enumerate(inputs))
    for index, state in zip(cell.states, final, strict=True):
        state = writer.op("Squeeze", state, first)
        results[index] = packing.last(state, inputs[index]) if packing else if_it_ran(state, index)
    for index in layer.counters:
        count = writer.op("Squeeze", trips, first)
        results[index] = writer.op("Cast", count, to=element_type(node.inputs[index].dtype))
    for index in sorted({*layer.histories, *layer.fillers}):
        rows, last = every, final[0]
        if packing:
            filler = layer.fillers[index]
            rows = packing.unpacked(every, inputs[filler], repeats=filler not in loop.invariants)
            last = writer.op(
                "Gather", rows, writer.constant([-1] if index in layer.histories else -1)
            )
        if not layer.histories.get(index):
            results[index] = if_it_ran(last, index)
            continue
        results[index] = rows if loop.trips else writer.op("Slice", rows, first, trips)
        if not is_whole(index):
            rest = writer.op("Slice", inputs[index], trips, writer.constant([_TO_THE_END]))
            results[index] = writer.op("Concat", results[index], rest, axis=0)
    for index, output in enumerate(outputs):
        writer.node("Identity", [results[index]], [output])


def _at_least_one(writer: Writer, steps: str, count: str) -> str:
    """Without a step, ONNX Runtime zeroes the state, and its GRU aborts the process."""
    lacking = writer.op("Max", writer.constant([0]), writer.op("Sub", writer.constant([1]), count))
    pads = writer.op("Concat", writer.constant([0] * 3), lacking, writer.constant([0] * 2), axis=0)
    return writer.op("Pad", steps, pads)


def _limit(writer: Writer, loop: Loop, bound: Bound, inputs: list[str]) -> str:
    if isinstance(limit := loop.limit_outside(bound), int):
        return writer.constant([limit])
    wide = writer.op("Cast", inputs[loop.node.inputs.index(limit)], to=element_type("int64"))
    return writer.op("Reshape", wide, writer.constant([1]))
