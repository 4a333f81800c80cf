"""Passes a variable's handle down to the functions that read it, or stops passing it."""

from collections.abc import Container
from typing import Any

from graphopt.analysis import calls, op_kinds
from graphopt.ir import Graph, Node, Program, Value, interface
from graphopt.ir.traversal import reachable
from graphopt.rewriting import PassContext
from graphopt.rewriting.building import Builder

_STATEFUL = {
    "PartitionedCall": "StatefulPartitionedCall",
    "StatelessWhile": "While",
    "StatelessIf": "If",
    "StatelessCase": "Case",
}
_READ_ONLY = "_read_only_resource_inputs"


def why_fixed_interface(context: PassContext, function: Graph) -> str | None:
    """Why the function must keep the arguments that it has."""
    program, call_graph = context.program, context.facts.calls
    library = program.meta.graph_def.library
    if function in call_graph.recursive:
        return "the function is recursive"
    if calls.is_selected_by_attribute(function):
        return "TensorFlow or a converter may swap the function for another implementation"
    gradients = {name for g in library.gradient for name in (g.function_name, g.gradient_func)}
    if function.name in gradients | {g.gradient_func for g in library.registered_gradients}:
        return "the function is a gradient, or has one of its own"
    for site in call_graph.callers[function]:
        is_plain = site.op in op_kinds.CALLS | op_kinds.LOOPS | op_kinds.BRANCHES
        if not is_plain or not calls.bodies(program, site):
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
        assert function.header is not None
        argument = interface.add_argument(function, self._holder.name, "resource", ())
        signature = function.header.signature
        signature.is_stateful = True
        signature.input_arg[-1].handle_data.add(
            dtype=self._holder.attrs["dtype"].type, shape=self._holder.attrs["shape"].shape
        )
        exported = self._program.meta.object_graph_def.concrete_functions
        if function.name in exported:
            exported[function.name].bound_inputs.append(self.object_id)
        return argument.output()

    def _pass_to(self, site: Node) -> None:
        slot, is_loop = len(site.inputs), site.op in op_kinds.LOOPS
        site.graph.connect(self.handle(site.graph), site, slot)
        site.graph.change_op(site, _STATEFUL.get(site.op, site.op))
        listed = "T" if is_loop else "Tin"
        site.set_attr(listed, [*site.attr(listed), "resource"])
        if site.attr(_READ_ONLY):
            site.set_attr(_READ_ONLY, [*site.attr(_READ_ONLY), slot])
        for name in ("output_shapes", "_output_shapes") if is_loop else ():
            if site.attr(name):
                site.set_attr(name, [*site.attr(name), ()], "list(shape)")


def remove_arguments(
    program: Program, function: Graph, sites: list[Node], gone: Container[int]
) -> None:
    """Remove the unread arguments at these positions from a function and its plain calls."""
    header, count = function.header, len(function.arguments)
    assert header is not None
    kept = {old: new for new, old in enumerate(i for i in range(count) if i not in gone)}
    exported = program.meta.object_graph_def.concrete_functions
    if function.name in exported:
        bound = exported[function.name].bound_inputs
        _keep(bound, {old - count + len(bound) for old in kept})
    _keep(header.signature.input_arg, kept)
    if "_input_shapes" in header.attr:
        _keep(header.attr["_input_shapes"].list.shape, kept)
    before = type(header)(
        arg_attr=header.arg_attr, resource_arg_unique_id=header.resource_arg_unique_id
    )
    header.ClearField("arg_attr")
    header.ClearField("resource_arg_unique_id")
    for old, new in kept.items():
        if old in before.arg_attr:
            header.arg_attr[new].CopyFrom(before.arg_attr[old])
        if old in before.resource_arg_unique_id:
            header.resource_arg_unique_id[new] = before.resource_arg_unique_id[old]
    for index, argument in enumerate(function.arguments):
        if index in gone:
            function.remove(argument)
    function.arguments = [function.arguments[index] for index in kept]
    for site in sites:
        keep_inputs(site, kept)
        site.set_attr("Tin", [t for index, t in enumerate(site.attr("Tin")) if index in kept])
        if _READ_ONLY in site.attrs:
            site.set_attr(_READ_ONLY, [kept[i] for i in site.attr(_READ_ONLY) if i in kept])


def keep_inputs(node: Node, slots: Container[int]) -> None:
    graph, inputs = node.graph, node.inputs
    for slot, value in enumerate(inputs):
        graph.nx.remove_edge(value.node.name, node.name, slot)
    for slot, value in enumerate(v for old, v in enumerate(inputs) if old in slots):
        graph.connect(value, node, slot)


def _keep(repeated: Any, indices: Container[int]) -> None:
    for index in reversed(range(len(repeated))):
        if index not in indices:
            del repeated[index]
