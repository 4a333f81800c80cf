"""The nodes that a tensor is computed from, and those that hand it on."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.calls import CallGraph
from graphopt.ir import ARGUMENT, Node, Signature, Value
from graphopt.ir.traversal import reachable


def sources_through(nodes: Iterable[Node], ops: Container[str]) -> dict[Node, None]:
    """The nodes and what they read in their own graph, looking behind the `ops` only."""
    return reachable(nodes, lambda n: (v.node for v in n.inputs) if n.op in ops else ())


def readers_through(node: Node, ops: Container[str]) -> dict[Node, None]:
    """The node, and each chain of the `ops` that reads its first output."""
    return reachable([node], lambda n: (r for r in n.output().readers if r.op in ops))


def origins(call_graph: CallGraph, signature: Signature, output: str) -> set[Node]:
    """The nodes whose values reach the output. A function's callers are not told apart."""
    program = call_graph.program
    live = call_graph.signature_nodes(signature)
    run = call_graph.functions_of(live)
    fed = {ref.node_name for ref in signature.inputs.values()}

    passed = defaultdict(list)
    for (reader, slot), values in call_graph.crossings.items():
        for value in values if reader in live or reader.graph in run else ():
            passed[value].append(reader.inputs[slot])

    def sources(value: Value) -> Iterator[Value]:
        node, graph = value.node, value.node.graph
        if bodies := calls.bodies(program, node):
            yield from passed[value]
            # What decides which body runs, or how often.
            yield from bodies[0].results[0].inputs if node.op in op_kinds.LOOPS else ()
            yield from node.inputs[: node.op in op_kinds.BRANCHES]
        elif node.op == ARGUMENT:
            yield from passed[value]
        elif node.op == "IdentityN":
            yield node.inputs[value.port]
        elif node.op not in op_kinds.SHAPE_ONLY and (graph.is_function or node.name not in fed):
            yield from node.inputs

    start = program.main.value(signature.outputs[output].tensor)
    return {value.node for value in reachable([start], sources)}
