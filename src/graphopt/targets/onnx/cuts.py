"""The parts of a graph that are written as ONNX directly."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.facts import Facts
from graphopt.ir import Graph, Node, Value, attrs, types
from graphopt.limits import MIB
from graphopt.targets.onnx.writer import Writer, declared, element_type

_LARGE_MATRIX_BYTES = 4096
_LARGE_KERNEL_BYTES = 16 * MIB


Inliner = Callable[[Writer, Graph, Sequence[str]], list[str]]
"""Writes a graph's nodes on these arguments, and returns the names of its results."""


@dataclass(frozen=True)
class Cut:
    inputs: list[Value]
    outputs: list[Value]
    write: Callable[[Writer, Inliner, list[str], list[str]], None]
    """Takes the ONNX names of the inputs and of the outputs."""
    bodies: Sequence[Graph] = ()


def is_large_weight(node: Node) -> bool:
    """tf2onnx copies every constant many times. It has to see kernels, to lay them out anew."""
    if node.op != "Const" or node.output().dtype not in types.FLOATS:
        return False
    tensor = node.attrs["value"].tensor
    is_matrix = len(tensor.tensor_shape.dim) == 2
    return attrs.tensor_bytes(tensor) > (_LARGE_MATRIX_BYTES if is_matrix else _LARGE_KERNEL_BYTES)


def loop_cut(facts: Facts, node: Node) -> Cut | None:
    """What a loop leaves unchanged is read from outside, so the runtime sees constants as such."""
    if node.op not in op_kinds.LOOPS:
        return None
    condition, body = calls.bodies(facts.program, node)
    carried = sorted(set(range(len(body.results))) - set(calls.invariants(body)))
    states = [node.output(index) for index in carried]

    def write(writer: Writer, inline: Inliner, inputs: list[str], outputs: list[str]) -> None:
        inner = Writer(writer)
        arguments = [inner.name("state") if i in carried else n for i, n in enumerate(inputs)]
        results = inline(inner, body, arguments)
        going_on = _truth(inner, facts, condition.results[0], inline(inner, condition, results)[0])
        graph = inner.graph(
            node.name,
            [
                declared(inner.name("step"), "int64", ()),
                declared(inner.name("going"), "bool", ()),
                *_typed(facts, [arguments[index] for index in carried], states),
            ],
            [
                declared(inner.op("Identity", going_on), "bool", ()),
                *_typed(facts, [inner.op("Identity", results[i]) for i in carried], states),
            ],
        )
        starts = _truth(writer, facts, condition.results[0], inline(writer, condition, inputs)[0])
        initial, final = ([names[index] for index in carried] for names in (inputs, outputs))
        writer.node("Loop", ["", starts, *initial], final, body=graph)
        for index in set(range(len(inputs))) - set(carried):
            writer.node("Identity", [inputs[index]], [outputs[index]])

    return Cut(node.inputs, node.outputs, write, [condition, body])


def branch_cut(facts: Facts, node: Node) -> Cut | None:
    if node.op not in op_kinds.BRANCHES:
        return None
    branches = calls.bodies(facts.program, node)

    def write(writer: Writer, inline: Inliner, inputs: list[str], outputs: list[str]) -> None:
        def choose(outer: Writer, index: int, names: list[str]) -> None:
            """Branch `index` if it is selected, or else one of the later ones."""
            if node.op.endswith("If"):
                selected = _truth(outer, facts, node, inputs[0])
            else:
                selected = outer.op("Equal", inputs[0], outer.constant(index, np.int32))
            taken, other = Writer(outer), Writer(outer)
            results = {taken: inline(taken, branches[index], inputs[1:])}
            if index + 2 >= len(branches):
                results[other] = inline(other, branches[-1], inputs[1:])
            else:
                results[other] = [other.name("case") for _ in names]
                choose(other, index + 1, results[other])
            first, second = (
                w.graph(
                    node.name, [], _typed(facts, [w.op("Identity", n) for n in found], node.outputs)
                )
                for w, found in results.items()
            )
            outer.node("If", [selected], names, then_branch=first, else_branch=second)

        choose(writer, 0, outputs)

    return Cut(node.inputs, node.outputs, write, branches)


def _truth(writer: Writer, facts: Facts, reader: Node, name: str) -> str:
    """TensorFlow's reading of the reader's first input as a condition."""
    value = reader.inputs[0]
    if facts.of(value).shape:  # Any tensor but a scalar is true unless it is empty.
        return writer.op("Greater", writer.op("Size", name), writer.constant(0))
    return name if value.dtype == "bool" else writer.op("Cast", name, to=element_type("bool"))


def _typed(facts: Facts, names: list[str], values: list[Value]) -> list[object]:
    return [declared(n, v.dtype, facts.of(v).shape) for n, v in zip(names, values, strict=True)]
