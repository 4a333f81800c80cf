"""Wires a rule's staged nodes in, and removes what they replace."""

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.effects import Effect
from graphopt.ir import RESULT, Node, Value
from graphopt.ir.graph import CONTROL
from graphopt.ir.traversal import reachable
from graphopt.rewriting.building import Builder
from graphopt.rewriting.replacing import add_waits, remove_idle
from graphopt.rewriting.rewriter import Rewriter

_SWITCHES = op_kinds.SWITCHES | {"_SwitchN"}


def drop_unused(rw: Rewriter) -> None:
    kept = {value.node for outputs in rw.replacements.values() for value in outputs}
    remove_idle(node for node in reversed(rw.added) if node not in kept)
    rw.added = [node for node in rw.added if node in rw.graph]


def waitable(value: Value) -> Node:
    """A node to hang a control edge on, which is done only once the value is there."""
    if _finishes_apart(value.node) and value.port != CONTROL:
        return Builder(value.node).node("Identity", value)
    return value.node


def _finishes_apart(node: Node) -> bool:
    """Whether a wait for the node and a wait for one of its outputs are different things.

    A Switch finishes whichever way it goes. TensorFlow inlines a call, a branch or a loop, and a
    control edge from it then waits only for the function's control results, if there are any.
    """
    return node.op in _SWITCHES or calls.runs_function(node)


def changes_nothing(rw: Rewriter, doomed: dict[Node, None]) -> bool:
    """Whether an Identity would give way to just such an Identity."""
    root = rw.root
    if root.op not in ("Identity", "IdentityN") or rw.replacements != {root: root.inputs}:
        return False
    return _needs_own_node(rw, root, bool(_lost_waits(rw, root, doomed)))


def commit(rw: Rewriter, doomed: dict[Node, None]) -> list[Node]:
    """Returns the nodes at which a rule may match now."""
    graph, ordering = rw.graph, rw.context.ordering(rw.graph)
    sources = {p: None for node in doomed for p in graph.predecessors(node) if p not in doomed}
    staged = list(rw.added)
    if rw.bakes_variables:
        rw.context.baked_weights()
    for node in rw.replacements:
        waits = [waitable(value) for value in _lost_waits(rw, node, doomed)]
        if ordering.is_gated(node):
            _anchor_in_frame(rw, staged, waits)
        if _needs_own_node(rw, node, bool(waits)):
            rw.replacements[node] = _identity(rw, rw.replacements[node]).outputs
        impure = [n for n in staged if rw.context.facts.effects.of(n) is not Effect.NONE]
        add_waits(waits, {*impure, *(value.node for value in rw.replacements[node])})
        ordering.inherit(rw.added, node)
    readers = [
        r for node, outputs in rw.replacements.items() for r in graph.hand_over(node, outputs)
    ]
    if not graph.is_function:
        newcomers = rw.context.newcomers
        newcomers |= dict.fromkeys(rw.added, newcomers.get(rw.root, rw.root.name))
    for node in doomed:
        graph.remove(node)
    for node, outputs in rw.replacements.items():
        _take_name(rw, node, outputs)
    # A node whose last rival reader went may be absorbed now.
    freed = [r for s in sources if graph.successor_count(s) == 1 for r in graph.successors(s)]
    return [*rw.added, *readers, *freed]


def _lost_waits(rw: Rewriter, node: Node, doomed: dict[Node, None]) -> list[Value]:
    """What `node` had to wait for and its replacement would not."""
    graph, staged = rw.graph, set(rw.added)
    ordering = rw.context.ordering(graph)
    outputs = rw.replacements[node]
    new = reachable(outputs, lambda value: value.node.inputs if value.node in staged else ())
    still_waited_for = {v.node for v in new if not _finishes_apart(v.node)}
    waits: dict[Value, None] = {}
    for old in reachable([node], lambda n: (p for p in graph.predecessors(n) if p in doomed)):
        waits.update((c.output(CONTROL), None) for c in old.control_inputs if c not in doomed)
        waits.update(
            (value, None)
            for value in old.inputs
            if value.node not in doomed and value not in new
            if ordering.must_wait(node, value.node)
        )
    # Each of several outputs would need its own proof.
    sources = [s for s in still_waited_for if s not in staged] if len(outputs) == 1 else []
    return [
        value
        for value in waits
        if value.node not in still_waited_for
        if _may_be_a_check(value) or not ordering.is_implied(node, value.node, sources)
    ]


def _may_be_a_check(wait: Value) -> bool:
    """A control edge may be there for the error that its node raises. Shape ops check nothing."""
    return wait.port == CONTROL and wait.node.op not in op_kinds.SHAPE_QUERIES | {"Const"}


def _anchor_in_frame(rw: Rewriter, staged: list[Node], waits: list[Node]) -> None:
    """Inside a v1 loop, a node without inputs needs an edge that places it in the loop."""
    ordering = rw.context.ordering(rw.graph)
    loose = [node for node in staged if not rw.graph.predecessors(node)]
    read = [v for node in staged for v in node.inputs if v.node not in staged]
    gated = [value for value in read if ordering.is_gated(value.node)]
    if loose:
        anchors = [waitable(gated[0])] if gated else [n for n in waits if ordering.is_gated(n)]
        add_waits(anchors[:1], loose)


def _needs_own_node(rw: Rewriter, node: Node, has_waits: bool) -> bool:
    graph, outputs = rw.graph, rw.replacements[node]
    if node.name in graph.pinned and not _is_whole_new_node(rw, node, outputs):
        return True
    if all(value.node in rw.added for value in outputs):
        return False
    if has_waits or any(reader.op == RESULT for _, reader, _ in graph.data_edges(node)):
        return True
    if graph.control_outputs(node) and any(_finishes_apart(value.node) for value in outputs):
        return True
    # Grappler hangs its own constants on a loop variable's producer, and breaks on a bare Switch.
    return any(value.node.op in _SWITCHES for value in outputs)


def _is_whole_new_node(rw: Rewriter, node: Node, outputs: list[Value]) -> bool:
    if not outputs or outputs[0].node not in rw.added or outputs != outputs[0].node.outputs:
        return False
    new = outputs[0].node
    return not any(v.node is new for n, vs in rw.replacements.items() if n is not node for v in vs)


def _identity(rw: Rewriter, values: list[Value]) -> Node:
    return rw.node("Identity", values[0]) if len(values) == 1 else rw.node("IdentityN", values)


def _take_name(rw: Rewriter, node: Node, outputs: list[Value]) -> None:
    if _is_whole_new_node(rw, node, outputs):
        new = outputs[0].node
        rw.graph.rename(new, node.name)
        if "_output_shapes" in node.attrs and len(outputs) == len(node.outputs):
            new.attrs["_output_shapes"] = node.attrs["_output_shapes"]
