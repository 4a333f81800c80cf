"""Loops that are a plain LSTM, GRU or RNN layer, as ONNX's one op for each."""

from graphopt.analysis.facts import Facts
from graphopt.analysis.loops import Bound, Loop
from graphopt.analysis.weight_values import WeightValues
from graphopt.ir import Node
from graphopt.rewriting.recognisers.recurrent import match_layer
from graphopt.targets.onnx.cuts import Cut, Inliner
from graphopt.targets.onnx.writer import Writer, element_type

_TO_THE_END = 2**62


def recurrent_cut(facts: Facts, node: Node) -> Cut | None:
    loop = Loop.at(facts.scope(node.graph), node)
    if loop is None or (layer := match_layer(loop, WeightValues(facts))) is None:
        return None
    cell, sequence = layer.cell, layer.sequence
    if any(node.inputs[index].dtype == "variant" for index in (sequence, *layer.histories)):
        return None

    def length(index: int) -> int | None:
        return (loop.outer.shape(node.inputs[index]) or (None,))[0]

    def write(writer: Writer, _: Inliner, inputs: list[str], outputs: list[str]) -> None:
        first = writer.constant([0])
        limits = [_limit(writer, loop, bound, inputs) for bound in loop.bounds]
        trips = writer.op("Max", first, writer.op("Min", *limits))
        steps = inputs[sequence]
        if loop.trips is None or loop.trips != length(sequence):
            steps = writer.op("Slice", steps, first, trips)
        if not loop.trips:
            steps = _at_least_one(writer, steps, trips)
        weights = [writer.weight(array[None]) for array in (cell.kernel, cell.recurrent, cell.bias)]
        initial = [writer.op("Unsqueeze", inputs[index], first) for index in cell.states]
        every, *final = (writer.name(f"{node.name}/{cell.op}") for _ in range(len(initial) + 1))
        writer.node(cell.op, [steps, *weights, "", *initial], [every, *final], **cell.attributes)
        if not loop.trips:
            every = writer.op("Slice", every, first, trips)

        def if_it_ran(value: str, index: int) -> str:
            if loop.trips:
                return value
            return writer.op("Where", writer.op("Greater", trips, first), value, inputs[index])

        results = dict(enumerate(inputs))
        for index, state in zip(cell.states, final, strict=True):
            results[index] = if_it_ran(writer.op("Squeeze", state, first), index)
        for index in layer.counters:
            count = writer.op("Squeeze", trips, first)
            results[index] = writer.op("Cast", count, to=element_type(node.inputs[index].dtype))
        for index, is_whole in layer.histories.items():
            results[index] = (
                writer.op("Squeeze", every, writer.constant([1]))
                if is_whole
                else if_it_ran(final[0], index)
            )
            if is_whole and (loop.trips is None or loop.trips != length(index)):
                rest = writer.op("Slice", inputs[index], trips, writer.constant([_TO_THE_END]))
                results[index] = writer.op("Concat", results[index], rest, axis=0)
        for index, output in enumerate(outputs):
            writer.node("Identity", [results[index]], [output])

    return Cut(node.inputs, node.outputs, write)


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
