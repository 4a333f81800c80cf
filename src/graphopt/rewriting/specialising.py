"""Gives the callers of a shared function bodies of their own."""

from collections.abc import Callable, Iterable

from graphopt.analysis import calls
from graphopt.ir import Graph, Node, Program
from graphopt.ir.custom_gradients import paired_gradients, rebind_clone
from graphopt.ir.traversal import reachable
from graphopt.limits import MAX_INLINED_NODES
from graphopt.rewriting.context import PassContext

_FUNCTION_ATTRIBUTES = ("f", "cond", "body", "then_branch", "else_branch")


def retarget(node: Node, old: Graph, new: Graph) -> None:
    """Make `node` run `new` in place of `old`."""
    if node.op == old.name:
        node.graph.change_op(node, new.name)
    for name in _FUNCTION_ATTRIBUTES:
        if name in node.attrs and node.attr(name) == old.name:
            node.set_attr(name, new.name, "func")
    if "branches" in node.attrs:
        node.set_attr("branches", [new.name if b == old.name else b for b in node.attr("branches")])


def own_copy(program: Program, node: Node, function: Graph) -> Graph:
    """A copy of `function` that only `node` runs."""
    clone = program.clone_function(function)
    retarget(node, function, clone)
    return clone


def own_copies_below(context: PassContext, nodes: Iterable[Node]) -> list[Graph]:
    """Copy each function that the nodes run, at any depth."""
    program, recursive = context.program, context.facts.calls.recursive
    pending, copies = list(nodes), []
    while pending:
        node = pending.pop()
        for body in dict.fromkeys(calls.bodies(program, node)):
            if body not in recursive and not calls.is_selected_by_attribute(body):
                copies.append(own_copy(program, node, body))
                rebind_clone(program, body, copies[-1])
                pending += calls.call_sites(program, copies[-1])
    return copies


def specialise(context: PassContext, functions: Iterable[Graph]) -> bool:
    """Copy the functions, and those that lead to them, until each copy has one caller."""
    program, graph = context.program, context.facts.calls
    with_gradient = paired_gradients(program)
    leading = reachable(functions, lambda f: (site.graph for site in graph.callers[f]))
    sites = {function: list(graph.callers[function]) for function in leading}
    budget = MAX_INLINED_NODES
    for function in reversed(graph.bottom_up):
        if function not in sites or function in graph.recursive or function.name in with_gradient:
            continue
        if calls.is_selected_by_attribute(function):
            continue
        # tf.saved_model.load runs the function itself, where a Session runs the main graph's call.
        entries = [site for site in sites[function] if site.graph is program.main]
        is_signature = len(entries) == 1 and function in graph.called_from_outside
        keepers = entries if is_signature else sites[function][: function not in graph.exposed]
        for site in [site for site in sites[function] if site not in keepers]:
            if budget < len(function) or function not in calls.bodies(program, site):
                continue
            budget -= len(function)
            clone = own_copy(program, site, function)
            if context.report.use == "trainable":
                rebind_clone(program, function, clone)
            for inner in calls.call_sites(program, clone):
                for called in graph.referenced(inner):
                    sites.get(called, []).append(inner)
    return budget < MAX_INLINED_NODES


def specialise_where(
    context: PassContext, ops: Iterable[str], is_unclear: Callable[[Node], bool]
) -> None:
    """Specialise each function whose callers leave one of these ops unclear."""
    functions = [graph for graph in context.graphs if graph.is_function]
    specialise(context, [f for f in functions if any(map(is_unclear, f.find(*ops)))])


def specialise_reads(context: PassContext) -> None:
    """Make each read in a shared layer's function stand for one variable."""
    reads = ("ReadVariableOp", "ResourceGather")
    specialise_where(context, reads, lambda read: not context.facts.of(read.inputs[0]).variable)
