"""The nodes that a tensor is computed from, and those that hand it on."""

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

    def sources(value: Value) -> Iterator[Value]:
        node, graph = value.node, value.node.graph
        if node.op == ARGUMENT:
            index = graph.arguments.index(node)
            for site in call_graph.callers[graph]:
                if (site in live or site.graph in run) and calls.bodies(program, site):
                    is_loop = site.op in op_kinds.LOOPS
                    yield site.output(index) if is_loop else calls.operands(site)[index]
        elif bodies := calls.bodies(program, node):
            if node.op in op_kinds.LOOPS:
                yield from (node.inputs[value.port], bodies[0].results[0].inputs[0])
                bodies = bodies[1:]
            elif node.op in op_kinds.BRANCHES:
                yield node.inputs[0]
            yield from (body.results[value.port].inputs[0] for body in bodies)
        elif node.op == "IdentityN":
            yield node.inputs[value.port]
        elif node.op not in op_kinds.SHAPE_ONLY and (graph.is_function or node.name not in fed):
            yield from node.inputs

    start = program.main.value(signature.outputs[output].tensor)
    return {value.node for value in reachable([start], sources)}
