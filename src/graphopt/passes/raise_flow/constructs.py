"""One TF1 loop or branch that holds no other, as a node with functions."""

from collections.abc import Container, Iterable, Mapping, Sequence

from graphopt.analysis import op_kinds
from graphopt.analysis.effects import Effect
from graphopt.analysis.frames import Frame
from graphopt.ir import CONTROL_RESULT, Graph, Node, Value, interface
from graphopt.ir.traversal import behind_identities, descendants, post_order, reachable
from graphopt.rewriting import PassContext
from graphopt.rewriting.building import Builder
from graphopt.rewriting.replacing import add_waits, stand_in

UNUSUAL_LOOP = "the loop is not built in the usual way"


class NotRaisedError(Exception):
    """The message says why."""


def raise_loop(context: PassContext, frame: Frame) -> None:
    graph, variables = frame.condition.graph, frame.variables
    entered = {variable.enter for variable in variables}
    invariants = [n for n in frame.nodes if n.op in op_kinds.ENTERS and n not in entered]
    if len(frame.condition.output().readers) != len(variables):
        raise NotRaisedError(UNUSUAL_LOOP)
    aliases = [[v.merge.output(), v.in_body] for v in variables]
    aliases += [[node.output()] for node in invariants]
    enters = [*(v.enter for v in variables), *invariants]
    ends = [n for v in variables for n in v.merge.graph.predecessors(v.merge) if n is not v.enter]
    results = [*(end.inputs[0] for end in ends), *(node.output() for node in invariants)]
    inside = {*frame.nodes, *ends}
    exits = {
        reader: index
        for index, variable in enumerate(variables)
        for reader in variable.in_body.node.output(0).readers
    }
    if any(node.op != "Exit" for node in exits):
        raise NotRaisedError(UNUSUAL_LOOP)
    condition = _function(context, "while_cond", aliases, frame.condition.inputs, inside)
    body = _function(context, "while_body", aliases, results, inside, ends)
    op = "While" if any(map(interface.is_stateful, (condition, body))) else "StatelessWhile"
    operands = [enter.inputs[0] for enter in enters]
    loop = Builder(frame.condition).node(op, operands, cond=condition.name, body=body.name)
    add_waits([before for enter in enters for before in enter.control_inputs], [loop])
    _take_over(graph, {node: loop.output(index) for node, index in exits.items()}, inside)
    graph.rename(loop, frame.condition.name.removesuffix("/LoopCond"))


def raise_branch(
    context: PassContext, merge: Node, merges: Sequence[Node], nesting: Mapping[Node, Sequence[str]]
) -> None:
    """With the other Merges whose sides share a node with its own."""
    graph, depth = merge.graph, len(nesting[merge])

    def inner(node: Node) -> list[Node]:
        before = () if node.op in op_kinds.SWITCHES else graph.predecessors(node)
        return [each for each in before if len(nesting[each]) > depth]

    sides = {each: reachable([each], inner) for each in merges if len(nesting[each]) == depth}
    group = list(reachable([merge], lambda m: [o for o in sides if sides[o].keys() & sides[m]]))
    inside = {node: None for each in group for node in sides[each]}
    switches = [node for node in inside if node.op in op_kinds.SWITCHES]
    predicates = {behind_identities(switch.inputs[1]) for switch in switches}
    if len(predicates) != 1 or any(len(m.inputs) != 2 or m.output(1).readers for m in group):
        raise NotRaisedError("the branch is not built in the usual way")
    taken = reachable(
        [reader for switch in switches for reader in switch.output(1).readers],
        lambda node: [] if node in group or node not in inside else graph.successors(node),
    )

    def is_taken(value: Value) -> bool:
        return bool(value.port) if value.node in switches else value.node in taken

    pairs = [sorted(each.inputs, key=is_taken) for each in group]
    if any(is_taken(first) or not is_taken(second) for first, second in pairs):
        raise NotRaisedError("a Merge does not join the two sides of one branch")
    read = (value for node in inside if node not in switches for value in node.inputs)
    loose = list(dict.fromkeys(value for value in read if value.node not in inside))
    operands = [*(switch.inputs[0] for switch in switches), *loose]
    if not descendants(group).keys().isdisjoint(_sources(operands, nesting)):
        raise NotRaisedError("the branch reads its own result")
    aliases = [*(switch.outputs for switch in switches), *([value] for value in loose)]
    otherwise, then = (
        _function(context, f"cond_{name}", aliases, [pair[side] for pair in pairs], inside)
        for side, name in enumerate(("false", "true"))
    )
    branch = Builder(merge).node(
        "If" if any(map(interface.is_stateful, (then, otherwise))) else "StatelessIf",
        switches[0].inputs[1],
        operands,
        Tout=[each.output().dtype for each in group],
        then_branch=then.name,
        else_branch=otherwise.name,
    )
    add_waits([n for node in inside for n in node.control_inputs if n not in inside], [branch])
    # What nothing merges, such as the pivot of a side without constants, goes with it.
    unmerged = reachable(
        [node for node in inside if node not in switches and node not in group],
        lambda node: [] if node in group else graph.successors(node),
    )
    _take_over(graph, dict(zip(group, branch.outputs, strict=True)), unmerged)
    for switch in switches:
        below = reachable([switch], lambda n: [] if n in merges else graph.successors(n))
        if below.keys().isdisjoint(merges):
            _take_over(graph, {}, below)


def _sources(values: Iterable[Value], nesting: Mapping[Node, Sequence[str]]) -> list[Node]:
    """Inside a loop, everything descends from everything."""
    return [value.node for value in values if not any(nesting[value.node])]


def _function(
    context: PassContext,
    stem: str,
    aliases: Sequence[Sequence[Value]],
    results: Sequence[Value],
    inside: Container[Node],
    waiting: Sequence[Node] = (),
) -> Graph:
    """It has an argument for each list of `aliases`, and runs what the `waiting` wait for too."""
    given = {value.node for values in aliases for value in values}

    def sources(node: Node) -> list[Node]:
        return [before for before in node.graph.predecessors(node) if before in inside]

    starts = [*(v.node for v in results), *(n for end in waiting for n in end.control_inputs)]
    nodes = post_order([node for node in starts if node in inside], sources, given)
    if any("_ref" in (values[0].dtype or "") for values in aliases):
        raise NotRaisedError("it writes a TF1 variable")
    if any(node.op in op_kinds.V1_CONTROL_FLOW for node in nodes):
        raise NotRaisedError("it holds a Switch whose sides are never merged")
    function, twins = context.program.new_function(stem), dict[Value, Value]()
    for index, values in enumerate(aliases):
        argument = interface.add_argument(function, f"input_{index}", values[0].dtype or "invalid")
        # Passes and converters do much more with a weight that they can see.
        constant = _constant_behind(values[0])
        own = function.add_copy(constant) if constant else argument
        twins |= dict.fromkeys(values, own.output())
    effects = context.facts.effects
    ordered = descendants(node for node in nodes if effects.of(node) is not Effect.NONE)
    for node in nodes:
        twin = function.add_twin(node, twins)
        twin.drop_attrs("_output_shapes")
        waits = [n for n in node.control_inputs if n in ordered and n not in given and n in inside]
        add_waits((twins[before.output()].node for before in waits), [twin])
        if effects.of(node) is not Effect.NONE:
            interface.make_stateful(function)
        if effects.of(node) is Effect.WRITES:
            function.add(CONTROL_RESULT, f"finish {twin.name}", control_inputs=[twin])
    for value in results:
        interface.add_result(
            function, "output", Builder(twins[value].node).op("Identity", twins[value])
        )
    return function


def _constant_behind(value: Value) -> Node | None:
    node, fed = value.node, value.node.graph.fed
    while node.name not in fed and (node.op in ("Identity", "Switch") or node.attr("is_constant")):
        node = node.inputs[0].node
    return node if node.op == "Const" and node.name not in fed else None


def _take_over(graph: Graph, ends: Mapping[Node, Value], gone: Iterable[Node]) -> None:
    replaced = {
        node: stand_in(graph, f"{node.name}/raised", [value]) for node, value in ends.items()
    }
    for node, new in replaced.items():
        graph.hand_over(node, new.outputs)
    for node in {*gone, *ends}:
        if node in graph:
            graph.remove(node)
    for node, new in replaced.items():
        graph.rename(new, node.name)
