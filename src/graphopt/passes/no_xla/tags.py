"""The attributes that ask for compilation."""

from collections.abc import Iterable

from graphopt.analysis import calls
from graphopt.ir import Graph, Node, Program, interface
from graphopt.ir.traversal import reachable
from graphopt.rewriting import PassContext


def is_xla_op(op: str) -> bool:
    return op.lstrip("_").startswith("Xla")


def xla_tags(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.lower().startswith("_xla")]


def remove_tags(context: PassContext, still_compiled: set[Graph]) -> None:
    """A function that still holds an XLA op may have no other way to run, and stays compiled."""
    program, callers = context.program, context.facts.calls.callers
    kept = reachable(still_compiled, lambda graph: (site.graph for site in callers[graph]))
    for graph in program.graphs:
        for node in graph:
            if not (found := xla_tags(node.attrs)):
                continue
            if calls.callee(program, node) in kept and calls.must_compile(program, node):
                context.declined(node, "the compiled function holds an op that is not lowered")
                continue
            node.drop_attrs(*found)
            context.applied(node, "remove tag")
        if graph not in kept and _untag_function(graph, callers[graph]) and len(graph):
            context.applied(next(iter(graph)), "remove function's tag")
    _untag_exported(program, {graph.name for graph in kept})


def _untag_function(function: Graph, sites: list[Node]) -> bool:
    attributes = interface.marks(function)
    found = xla_tags(attributes)
    if calls.header_flag(function, calls.MUST_COMPILE) and "_noinline" in attributes:
        found.append("_noinline")
    # Compiled functions borrow this mark. A function that a dataset runs has it by right.
    if calls.SKIPS_GRAPPLER in attributes and sites and all(map(calls.runs_function, sites)):
        found.append(calls.SKIPS_GRAPPLER)
    interface.unmark(function, *found)
    return bool(found)


def _untag_exported(program: Program, kept: set[str]) -> None:
    """The TF2 loader compiles a function again if its saved spec says `jit_compile`."""
    for saved in program.meta.object_graph_def.nodes:
        if saved.HasField("function"):
            spec, names = saved.function.function_spec, saved.function.concrete_functions
        else:
            bare = saved.bare_concrete_function
            spec, names = bare.function_spec, [bare.concrete_function_name]
        if spec.jit_compile and kept.isdisjoint(names):
            spec.ClearField("jit_compile")
