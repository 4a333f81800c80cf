"""Replaces a call with a copy of the function's body."""

from collections.abc import Iterable, Sequence

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.effects import Effect
from graphopt.analysis.ordering import After
from graphopt.ir import ARGUMENT, CONTROL_RESULT, Graph, Node, Value
from graphopt.ir.custom_gradients import paired_gradients, rebind_gradients
from graphopt.ir.node import INTERFACE_OPS
from graphopt.ir.traversal import topological_order
from graphopt.limits import MAX_INLINED_NODES
from graphopt.rewriting.building import Builder
from graphopt.rewriting.commit import waitable
from graphopt.rewriting.context import PassContext
from graphopt.rewriting.replacing import add_waits, stand_in


def why_call_stays(context: PassContext, call: Node, function: Graph) -> str | None:
    """Why the author or TensorFlow wants this call to stay one, or it cannot be inlined."""
    if calls.must_compile(context.program, call) or calls.header_flag(function, calls.MUST_COMPILE):
        return "the function is compiled with XLA"
    if call.attr("_noinline") or calls.header_flag(function, "_noinline"):
        return "the function is marked _noinline"
    if calls.is_selected_by_attribute(function):
        return "TensorFlow or a converter may swap the function for another implementation"
    if calls.has_custom_gradient(call) or function.name in paired_gradients(context.program):
        return "the function has a custom gradient"
    return why_cannot_inline(context, call, function)


def why_cannot_inline(context: PassContext, call: Node, function: Graph) -> str | None:
    """Why inlining would change what the model does."""
    graph, effects = call.graph, context.facts.effects
    if function in context.facts.calls.recursive:
        return "the function is recursive"
    if call.name in graph.fed:
        return "the call's result can be fed by the caller"
    if function not in calls.bodies(context.program, call) or len(function.results) != len(
        call.outputs
    ):
        return "the call does not fit the function's signature"
    if context.ordering(graph).is_gated(call) or function.find(*op_kinds.V1_CONTROL_FLOW):
        return "it involves v1 control flow"
    if len(graph) + len(function) > MAX_INLINED_NODES:
        return f"the graph would exceed {MAX_INLINED_NODES:,} nodes"
    for op in function.op_types:
        op_def = function.op_def(op)
        if op_def is None and op not in INTERFACE_OPS:
            return f"the function holds the unregistered op {op}"
        if op_def is not None and any(attr.name == "shared_name" for attr in op_def.attr):
            return f"the function creates a resource ({op}) that belongs to its node"
    if effects.of_function(function) is Effect.WRITES:
        live = calls.live_nodes(function)
        if any(node not in live and effects.of(node) is Effect.WRITES for node in function):
            return "the function has a side effect that none of its results waits for"
    return None


def inline_call(context: PassContext, call: Node, function: Graph) -> dict[Value, Value]:
    """Inline a call, or the taken branch of an If or Case. Maps inner values to outer ones."""
    with context.editing():
        return _inline(context, call, function)


def _inline(context: PassContext, call: Node, function: Graph) -> dict[Value, Value]:
    graph, build = call.graph, Builder(call)
    start = _start_gate(context, call, build)
    twins = _copy_body(call, function, build)
    rebind_gradients(context.program, function, twins)
    impure = [
        twins[node.output()].node
        for node in calls.live_nodes(function)
        if context.facts.effects.of(node) is not Effect.NONE
    ]
    outputs = [build.node("Identity", twins[result.inputs[0]]) for result in function.results]
    add_waits(start, (*impure, *outputs))

    waiting = graph.control_outputs(call)
    has_writes = context.facts.effects.of_function(function) is Effect.WRITES
    if has_writes and not (waiting and graph.is_function):
        waiting += outputs  # Nothing else would make the side effects run.
    if call.name in graph.pinned:
        waiting.append(fetched := stand_in(graph, call.name, [n.output() for n in outputs]))
        build.added.append(fetched)
    if waiting:
        done = build.node("NoOp")
        add_waits((*start, *impure, *_control_results(function, twins)), [done])
        add_waits([done], waiting)
    graph.hand_over_reads(call, {port: node.output() for port, node in enumerate(outputs)})
    context.ordering(graph).inherit([*build.added, *(v.node for v in twins.values())], call)
    graph.remove(call)
    if call.name in graph.pinned:
        graph.rename(fetched, call.name)
    return twins


def _control_results(function: Graph, twins: dict[Value, Value]) -> list[Node]:
    """An effect inside a nested call may be waited for only through that call's outputs."""
    if not any(map(calls.runs_function, function)):
        return []
    results = function.find(CONTROL_RESULT)
    return [twins[node.output()].node for result in results for node in result.control_inputs]


def _start_gate(context: PassContext, call: Node, build: Builder) -> Sequence[Node]:
    ordering = context.ordering(call.graph)
    waits = call.control_inputs + [
        waitable(value)
        for value in call.inputs
        if ordering.must_wait(call, value.node)
        and (After.WRITE in ordering.after(value.node) or not call.graph.is_function)
    ]
    if not waits:
        return []
    gate = build.node("NoOp")
    add_waits(waits, [gate])
    return [gate]


def _copy_body(call: Node, function: Graph, build: Builder) -> dict[Value, Value]:
    graph, live = call.graph, calls.live_nodes(function)
    twins = {
        argument.output(): build.op("Identity", value) if "_ref" in (value.dtype or "") else value
        for argument, value in zip(function.arguments, calls.operands(call), strict=True)
    }
    for node in topological_order(function):
        if node.op in INTERFACE_OPS or node not in live:
            continue
        twin = graph.add_twin(node, twins, f"{call.name}/{node.name}")
        twin.device = twin.device or call.device
        add_waits((twins[before.output()].node for before in node.control_inputs), [twin])
    return twins


def inline_reported(
    context: PassContext, call: Node, function: Graph, what: str = "inline call"
) -> bool:
    """Inline the call if it may be, and record that, or why it stays."""
    with context.editing():
        if (reason := why_call_stays(context, call, function)) is None:
            context.applied(call, what)
            inline_call(context, call, function)
        else:
            context.declined(call, reason)
    return reason is None


def inline_all_calls(context: PassContext, graph: Graph) -> int:
    """Inline each plain call of `graph` that may be, and record why the others stay."""
    nodes = topological_order(graph) if calls.call_sites(context.program, graph) else []
    called = {node: f for node in nodes if (f := calls.callee(context.program, node)) is not None}
    with context.editing():
        return sum(inline_reported(context, *each) for each in called.items())


def inline_nested(
    context: PassContext, nodes: Iterable[Node], even_marked: bool = False
) -> dict[str, dict[Value, Value]]:
    """Inline the calls among the nodes, and those inside them. Gives each one's values, by name."""
    pending, inlined = list(nodes), {}
    why_not = why_cannot_inline if even_marked else why_call_stays
    with context.editing():
        while pending:
            call = pending.pop()
            function = calls.callee(context.program, call)
            if function is not None and not why_not(context, call, function):
                inlined[call.name] = twins = inline_call(context, call, function)
                pending += {new.node: None for old, new in twins.items() if old.node.op != ARGUMENT}
    return inlined


def inline_taken(context: PassContext, graph: Graph) -> int:
    taken = {node: _taken(context, node) for node in graph.find(*op_kinds.BRANCHES)}
    with context.editing():
        return sum(
            inline_reported(context, node, branch, "take known branch")
            for node, branch in taken.items()
            if branch is not None
        )


def _taken(context: PassContext, node: Node) -> Graph | None:
    selector, options = context.facts.of(node.inputs[0]).scalar, calls.bodies(context.program, node)
    return None if selector is None or not options else calls.taken(node, selector, options)
