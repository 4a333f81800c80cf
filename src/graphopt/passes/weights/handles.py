"""Passes a variable's handle down to the functions that read it."""

from graphopt.analysis import calls, op_kinds
from graphopt.ir import Graph, Node, Value, interface
from graphopt.ir.traversal import reachable
from graphopt.rewriting import PassContext
from graphopt.rewriting.building import Builder

_STATEFUL = {
    "PartitionedCall": "StatefulPartitionedCall",
    "StatelessWhile": "While",
    "StatelessIf": "If",
    "StatelessCase": "Case",
}


def why_fixed_interface(context: PassContext, function: Graph) -> str | None:
    """Why the function must keep the arguments that it has."""
    program, call_graph = context.program, context.facts.calls
    if function in call_graph.recursive:
        return "the function is recursive"
    if calls.is_selected_by_attribute(function):
        return "TensorFlow or a converter may swap the function for another implementation"
    if function.name in call_graph.gradient_names:
        return "the function is a gradient, or has one of its own"
    for site in call_graph.callers[function]:
        if site.op not in op_kinds.FUNCTIONAL or not calls.bodies(program, site):
            return f"a {site.op} op runs the function"
    return None


def why_unreachable(context: PassContext, function: Graph) -> str | None:
    """Why no new variable can be passed down to the function."""

    def affected(graph: Graph) -> list[Graph]:
        sites = context.facts.calls.callers[graph]
        return [g for s in sites for g in (s.graph, *calls.bodies(context.program, s))]

    functions = [graph for graph in reachable([function], affected) if graph.is_function]
    return next(filter(None, (why_fixed_interface(context, f) for f in functions)), None)


class NewVariable:
    def __init__(self, context: PassContext, holder: Node, object_id: int) -> None:
        self._program, self._callers = context.program, context.facts.calls.callers
        self._holder, self.object_id = holder, object_id
        self._handles = {holder.graph: holder.output()}

    def read(self, build: Builder) -> Value:
        read = build.node("ReadVariableOp", self.handle(build.graph), **self._holder.pick("dtype"))
        read.set_attr("_output_shapes", [self._holder.attr("shape")], "list(shape)")
        return read.output()

    def handle(self, graph: Graph) -> Value:
        if graph not in self._handles:
            # The bodies of a loop or a branch all take the same arguments.
            alike = reachable([graph], self._run_beside)
            for function in alike:
                self._handles[function] = self._add_argument(function)
            sites = dict.fromkeys(site for function in alike for site in self._callers[function])
            for site in sites:
                self._pass_to(site)
            loops = (site for site in sites if site.op in op_kinds.LOOPS)
            for body in dict.fromkeys(self._program.functions[loop.attr("body")] for loop in loops):
                interface.add_result(body, "stored_weight", self._handles[body])
        return self._handles[graph]

    def _run_beside(self, function: Graph) -> list[Graph]:
        return [f for site in self._callers[function] for f in calls.bodies(self._program, site)]

    def _add_argument(self, function: Graph) -> Value:
        argument = interface.add_argument(function, self._holder.name, "resource", ())
        interface.make_stateful(function)
        interface.declare_variable(argument, **self._holder.pick("dtype", "shape"))
        exported = self._program.meta.object_graph_def.concrete_functions
        if function.name in exported:
            exported[function.name].bound_inputs.append(self.object_id)
        return argument.output()

    def _pass_to(self, site: Node) -> None:
        site.graph.change_op(site, _STATEFUL.get(site.op, site.op))
        interface.add_operand(site, self.handle(site.graph), ())
