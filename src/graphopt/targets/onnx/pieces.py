"""Each graph and function as one flat GraphDef, with placeholders where it is cut open."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from graphopt.analysis import op_kinds
from graphopt.analysis.entry_points import select_signature
from graphopt.analysis.facts import Facts
from graphopt.ir import Graph, Node, Program, Value
from graphopt.ir.protos import write_program
from graphopt.ir.traversal import reachable
from graphopt.rewriting.replacing import add_waits
from graphopt.targets.onnx import cuts, norms
from graphopt.targets.onnx.attention import attention_cut
from graphopt.targets.onnx.converter import Task
from graphopt.targets.onnx.cuts import Cut
from graphopt.targets.onnx.ranges import range_cut
from graphopt.targets.onnx.recurrent import recurrent_cut
from graphopt.targets.onnx.strings import lookup_cut

# Each with the versions of ONNX in which its ops are as it writes them.
_FINDERS = {
    recurrent_cut: range(13, 19),
    cuts.loop_cut: range(19),
    cuts.branch_cut: range(19),
    lookup_cut: range(19),
    range_cut: range(13, 19),
    norms.layer_norm_cut: range(17, 19),
    norms.rms_norm_cut: range(18),
}


@dataclass(frozen=True)
class Part:
    task: Task
    arguments: list[Value]
    results: list[Value]
    weights: list[Value]
    cuts: list[Cut]
    tensors: dict[Value, str]
    """The task's input or output for each of the values above."""


def cut_into_pieces(program: Program, fuses_attention: bool, opset: int) -> dict[Graph, Part]:
    finders = [finder for finder, versions in _FINDERS.items() if opset in versions]
    piece = partial(_piece, [*finders, attention_cut] if fuses_attention else finders)
    facts, signature, main = Facts(program), select_signature(program), program.main
    inputs, outputs = (
        [main.value(ref.tensor) for ref in refs.values()]
        for refs in (signature.inputs, signature.outputs)
    )
    pieces = {main: piece(facts, main, inputs, outputs)}
    pending = [main]
    while pending:
        for body in (body for cut in pieces[pending.pop()].cuts for body in cut.bodies):
            arguments = [argument.output() for argument in body.arguments]
            pieces[body] = piece(facts, body, arguments, [r.inputs[0] for r in body.results])
            pending.append(body)
    return pieces


def _piece(
    finders: Sequence[Callable[[Facts, Node], Cut | None]],
    facts: Facts,
    graph: Graph,
    arguments: list[Value],
    results: list[Value],
) -> Part:
    # tf2onnx has to see a graph with v1 loops and branches whole, to find their frames.
    may_cut = not graph.find(*op_kinds.V1_CONTROL_FLOW)
    found: dict[Node, Cut] = {}

    def sources(node: Node) -> list[Node]:
        for finder in finders if may_cut else ():
            if (cut := finder(facts, node)) is not None:
                found[node] = cut
                return [value.node for value in cut.inputs]
        return graph.predecessors(node)

    live = reachable([value.node for value in results], sources)
    weights = [node.output() for node in live if may_cut and cuts.is_large_weight(node)]
    fed = [*arguments, *weights, *(value for cut in found.values() for value in cut.outputs)]
    opened = {*found, *(value.node for value in fed)}

    flat = Graph("", graph.op_def)
    twins = {node: flat.add_copy(node) for node in live if node not in opened}
    inside = {value: _placeholder(facts, flat, value) for value in fed}
    for node, twin in twins.items():
        inside.update(zip(node.outputs, twin.outputs, strict=True))
    for node, twin in twins.items():
        flat.set_inputs(twin, [inside[value] for value in node.inputs])
        add_waits((twins[before] for before in node.control_inputs if before in twins), [twin])
    inputs = {value: inside[value].name for value in fed}
    outputs = {
        value: flat.add("Identity", "fetched", [inside[value]], {"T": value.dtype}).output().name
        for value in dict.fromkeys([*results, *(v for cut in found.values() for v in cut.inputs)])
        if value not in inputs
    }
    graph_def = write_program(Program.around(flat)).graph_def
    graph_def.versions.producer = facts.program.producer
    task = Task(graph_def.SerializeToString(), list(inputs.values()), list(outputs.values()))
    return Part(task, arguments, results, weights, list(found.values()), inputs | outputs)


def _placeholder(facts: Facts, flat: Graph, value: Value) -> Value:
    attrs = {"dtype": value.dtype, "shape": facts.of(value).shape}
    return flat.add("Placeholder", value.node.name, attrs=attrs).output()
