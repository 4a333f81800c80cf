"""Swish and the like without their training wrappers."""

from graphopt.analysis import calls
from graphopt.ir import Node, Program, Value
from graphopt.ir.custom_gradients import captured_values
from graphopt.passes.surgery import objects
from graphopt.passes.weights.checkpoint import make_empty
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
    dropped = {node.attr("_gradient_op_type") for node in wrappers}
    for node in sorted(wrappers, key=lambda node: (node.graph.name, node.name)):
        node.drop_attrs("_gradient_op_type")
        context.applied(node, "drop custom gradient")

    _forget_gradients(context.program, dropped)

    @rule(Op("IdentityN", name="node"), checked=False)
    def drop_wrapper(rw: Rewriter, node: Node) -> list[Value] | None:
        ports = [port for port, _, _ in rw.graph.data_edges(node)]
        return node.inputs[: max(ports) + 1] if node in wrappers and ports else None

    apply_rules(context, [drop_wrapper])


def _forget_gradients(program: Program, op_types: set[str]) -> None:
    """A gradient function keeps the tensors that it captured in place. JAX's has all weights."""
    unused = op_types - {node.attr("_gradient_op_type") for node in program.nodes}
    listed = program.meta.graph_def.library.registered_gradients
    for index in reversed(range(len(listed))):
        if listed[index].registered_op_type in unused:
            del listed[index]
    if unused and program.object_graph is not None:
        objects.forget_unreferenced(program)
        saved = program.object_graph
        bound = {i for function in saved.concrete_functions.values() for i in function.bound_inputs}
        for value in captured_values(program):
            value.node.graph.pinned.discard(value.node.name)
        for index, node in enumerate(saved.nodes):
            if node.HasField("captured_tensor") and index not in bound:
                make_empty(node)
        for value in captured_values(program):
            value.node.graph.pinned.add(value.node.name)
