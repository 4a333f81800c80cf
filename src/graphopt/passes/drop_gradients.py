"""Swish and the like without their training wrappers."""

from graphopt.analysis import calls
from graphopt.ir import Node, Value
from graphopt.rewriting import Op, PassContext, Rewriter, apply_rules, register_pass, rule
from graphopt.rewriting.place import Place, Try


@register_pass(
    "drop-gradients",
    use="inference",
    place=Place("loops", [Try(0.01, usual=True)], does="drop custom gradients"),
)
def drop_gradients(context: PassContext) -> None:
    """Remove the wrappers that give swish and the like a custom gradient, and block fusion."""
    served = context.served_nodes
    wrappers = {
        node
        for graph in context.graphs
        for node in graph.find("IdentityN")
        if calls.has_custom_gradient(node) and (graph.is_function or node in served)
    }
    for node in sorted(wrappers, key=lambda node: (node.graph.name, node.name)):
        node.drop_attrs("_gradient_op_type")
        context.applied(node, "drop custom gradient")

    @rule(Op("IdentityN", name="node"), checked=False)
    def drop_wrapper(rw: Rewriter, node: Node) -> list[Value] | None:
        ports = [port for port, _, _ in rw.graph.data_edges(node)]
        return node.inputs[: max(ports) + 1] if node in wrappers and ports else None

    apply_rules(context, [drop_wrapper])
