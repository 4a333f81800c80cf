"""Removes what only training runs: branches on a training flag, and dropout that drops nothing."""

from graphopt.analysis import op_kinds
from graphopt.analysis.training import UNIFORM, is_uniform, selects_training
from graphopt.ir import Graph, Node, Value
from graphopt.ir.traversal import BACK_EDGE_OPS, ancestors, topological_order
from graphopt.rewriting import (
    Any,
    Op,
    PassContext,
    Rewriter,
    apply_rules,
    cleanup,
    register_pass,
    rule,
)
from graphopt.rewriting.building import Builder
from graphopt.rewriting.inlining import inline_taken
from graphopt.rewriting.patterns import Either
from graphopt.rewriting.place import Place, Try
from graphopt.rewriting.replacing import add_waits

_ACTIVE = "the dropout is active when the model serves, so removing it would change the model"
_PLACE = Place("open", [Try(0.1, usual=True)], serves="any", does="drop training work")


@register_pass("drop-training", use="inference", place=_PLACE)
def drop_training(context: PassContext) -> None:
    """Fix each training flag and dropout rate that the signatures do not feed at its default,
    then remove the branches not taken and the dropout that drops nothing."""
    _fix_defaults(context)
    while True:
        with context.editing():
            graphs = context.graphs
            if not sum(inline_taken(context, g) + _resolve_switches(context, g) for g in graphs):
                break
    apply_rules(context, [drop_idle_selection, drop_idle_mask])
    with context.editing():
        for graph in {site.function for site in context.report.applied_sites}:
            cleanup.drop_dead_nodes(
                context, context.program.functions.get(graph, context.program.main)
            )


def _fix_defaults(context: PassContext) -> None:
    program = context.program
    fed = {ref.node_name for signature in context.signatures for ref in signature.inputs.values()}
    fixed = []
    for node in program.main.find("PlaceholderWithDefault"):
        default = context.facts.of(node.inputs[0]).small
        if default is None or default.ndim or not _may_be_off(default.item()):
            continue
        if not selects_training(program, node, default):
            if default.dtype == bool and node.output().readers:
                context.declined(node, "it selects no dropout, batch statistics or updates")
        elif node.name in fed:
            context.declined(node, "the caller feeds it")
        else:
            fixed.append(node)
    for node in fixed:
        program.main.redirect(node.output(), node.inputs[0])
        context.applied(node, "fix at its default")
    if fixed:
        names = ", ".join(sorted(node.name for node in fixed))
        context.caveat("baked-flag", f"Training is turned off: feeding {names} has no effect.")


def _may_be_off(default: object) -> bool:
    """A flag that is false, a rate of 0, or a kept share of 1."""
    return default in (0, 1) and default is not True


def _resolve_switches(context: PassContext, graph: Graph) -> int:
    """Bypass each v1 Switch whose predicate is known, and the Merges that it decides."""
    taken = {}
    for node in graph.find(*sorted(op_kinds.SWITCHES)):
        if (known := context.facts.of(node.inputs[1]).scalar) is not None:
            taken[node] = int(known)
    if not taken:
        return 0
    dead, merges = _dead_nodes(graph, taken)
    ordering, count = context.ordering(graph), 0
    bypassed = [(n.output(port), 0) for n, port in taken.items() if n not in dead]
    for value, slot in [*bypassed, *((merge.output(), slot) for merge, slot in merges.items())]:
        if not value.readers:
            continue
        node, source = value.node, value.node.inputs[slot]
        gates = [v.node for v in node.inputs[1:] if node in taken and ordering.is_gated(v.node)]
        if gates or node.control_inputs:
            source = Builder(node).op("Identity", source)
            add_waits((*node.control_inputs, *gates), [source.node])
        graph.redirect(value, source)
        context.applied(node, "take known branch")
        count += 1
    idle = {*dead, *taken, *merges}
    needed = ancestors(node for node in graph if node not in idle or node.name in graph.pinned)
    for node in idle - needed.keys() if count else ():
        graph.remove(node)
    return count


def _dead_nodes(graph: Graph, taken: dict[Node, int]) -> tuple[set[Node], dict[Node, int]]:
    """What never runs, and for each Merge with one live input left, the slot of that input."""
    dead: set[Node] = set()
    merges: dict[Node, int] = {}
    for node in topological_order(graph):
        inputs = [value for value in node.inputs if value.node.op not in BACK_EDGE_OPS]
        live = [v for v in inputs if v.node not in dead and taken.get(v.node, v.port) == v.port]
        if node.op in op_kinds.MERGES:
            if not live:
                dead.add(node)
            elif len(live) == 1 < len(inputs) == len(node.inputs):
                merges[node] = inputs.index(live[0])
        elif node.op != "ControlTrigger" and (
            live != inputs or dead.intersection(node.control_inputs)
        ):
            dead.add(node)
    return dead, merges


def _scalar(rw: Rewriter, value: Value) -> float | None:
    known = rw.weight(value) if rw.shape(value) == () else None
    return None if known is None else float(known)


def _kept_whole(rw: Rewriter, x: Value, noise: Value, rate: Value, idle: int) -> Value | None:
    if not is_uniform(noise, lambda operand, neutral: _scalar(rw, operand) == neutral):
        return None
    rw.require(rw.known(_scalar(rw, rate), "the dropout rate is not fixed") == idle, _ACTIVE)
    rw.require(_fits(rw, x, noise), "the mask may be larger than the tensor")
    return x


def _fits(rw: Rewriter, x: Value, noise: Value) -> bool:
    """Whether the noise leaves the shape of `x` as it is, when the two broadcast."""
    while noise.node.op not in UNIFORM:
        noise = noise.node.inputs[0]
    shape, sizes = noise.node.inputs[0], rw.fact(x).sizes
    # Dropout takes its mask's shape from the tensor, and divides that by the kept share.
    is_scaled = x.node.op in ("Mul", "RealDiv") and rw.shape(x.node.inputs[1]) == ()
    if shape.node.op == "Shape" and shape.node.inputs[0] == (x.node.inputs[0] if is_scaled else x):
        return True
    wanted = rw.fact(shape).elements
    if wanted is None or sizes is None or len(wanted) > len(sizes):
        return False
    pairs = zip(reversed(wanted), reversed(sizes), strict=False)
    return all(size is not None and size in (1, own) for size, own in pairs)


_KEEPS = Op("GreaterEqual", Any("noise"), Any("rate"), shared=True)
_ONE_PLUS_NOISE = Op(
    "Floor", Op(op_kinds.ADDS, Any("rate"), Any("noise"), shared=True), shared=True
)


@rule(Op("SelectV2", _KEEPS, Any("x"), Any("zero")), checked=False)
def drop_idle_selection(
    rw: Rewriter, x: Value, noise: Value, rate: Value, zero: Value
) -> Value | None:
    return _kept_whole(rw, x, noise, rate, 0) if rw.shape(zero) == () else None


@rule(Op("Mul", Any("x"), Either(Op("Cast", _KEEPS, shared=True), _ONE_PLUS_NOISE)), checked=False)
def drop_idle_mask(rw: Rewriter, x: Value, noise: Value, rate: Value) -> Value | None:
    return _kept_whole(rw, x, noise, rate, int(any(n.op == "Floor" for n in rw.matched)))
