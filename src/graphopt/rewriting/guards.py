"""The conditions under which any rule's edit is safe."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.effects import Effect
from graphopt.errors import PassError
from graphopt.ir import Node, Value, types
from graphopt.ir.custom_gradients import captured_values
from graphopt.ir.traversal import ancestors
from graphopt.rewriting.context import PassContext
from graphopt.rewriting.rewriter import Rewriter

_STRUCTURAL = op_kinds.STRUCTURAL | op_kinds.VARIABLES
T = TypeVar("T")


def is_removable(context: PassContext, node: Node) -> bool:
    """Whether the node may go once nothing reads it."""
    return (
        node.op not in _STRUCTURAL
        and node.name not in node.graph.pinned
        and context.facts.effects.of(node) is not Effect.WRITES
    )


def left_unread(rw: Rewriter) -> dict[Node, None]:
    """The replaced nodes, and all that only they read."""
    graph = rw.graph
    kept = {value.node for outputs in rw.replacements.values() for value in outputs}
    doomed = dict.fromkeys(rw.replacements)
    lost_readers: Counter[Node] = Counter()
    pending = list(doomed)
    while pending:
        node = pending.pop()
        waited_for = node.control_inputs
        for source in dict.fromkeys(value.node for value in node.inputs):
            lost_readers[source] += source not in waited_for
            is_unread = lost_readers[source] == graph.successor_count(source)
            is_new = source not in kept and source not in doomed
            if is_unread and is_new and is_removable(rw.context, source):
                doomed[source] = None
                pending.append(source)
    return doomed


def needed_only_in_part(
    wanted: Iterable[tuple[Value, T]], operand_parts: Callable[[Node, T], Mapping[int, T] | None]
) -> dict[Node, tuple[T, Mapping[int, T]]]:
    """The nodes of which every reader needs the same part, readers first.

    `wanted` has an entry for each read. `operand_parts` tells, by input slot, what a node needs to
    compute a part; None if it cannot.
    """
    found, pending, demands = {}, list(wanted), defaultdict(list)
    while pending:
        (node, port), part = pending.pop()
        demands[node].append(None if port else part)
        graph = node.graph
        if demands[node] != [part] * len(graph.data_edges(node)) or node.name in graph.pinned:
            continue
        is_free = not graph.control_outputs(node) and not calls.has_custom_gradient(node)
        if is_free and (parts := operand_parts(node, part)) is not None:
            found[node] = part, parts
            pending += [(node.inputs[slot], each) for slot, each in parts.items()]
    return found


def check(rw: Rewriter, doomed: dict[Node, None], may_touch_state: bool) -> None:
    """Decline an unsafe edit; raise PassError for one that no correct rule would make."""
    graph, effects = rw.graph, rw.context.facts.effects
    for node in rw.matched:
        rw.require(node.name not in graph.fed, f"{node.name} can be fed by the caller")
        rw.require(not calls.has_custom_gradient(node), f"{node.name} has a custom gradient")
        if not may_touch_state:
            rw.require(not effects.reads_ref(node), f"{node.name} reads a variable by reference")
    for node in rw.exclusive:
        if node not in doomed:
            pinned = node.name in graph.pinned
            rw.decline(f"{node.name} " + ("is fetched by name" if pinned else "has other readers"))
    devices = {node.device for node in rw.matched if node.op != "Const"} - {""}
    rw.require(len(devices) <= 1, "the nodes are pinned to different devices")
    for node in rw.replacements:
        if not may_touch_state:
            rw.require(effects.of(node) is Effect.NONE, f"{node.name} reads or changes state")
        _check_outputs(rw, node)
    if len(rw.replacements) > 1:
        _check_no_cycle(rw)


def _check_outputs(rw: Rewriter, node: Node) -> None:
    graph, outputs = rw.graph, rw.replacements[node]
    staged = set(rw.added)
    for port, reader, _ in graph.data_edges(node):
        if reader in staged:
            raise PassError(f"A rule reads {node.name}, which it replaces.")
        rw.require(port < len(outputs), f"output {port} of {node.name} is used too")
    if node.name in graph.pinned:
        is_whole = len(outputs) == len(node.outputs) or _has_captured_ports(rw, node, len(outputs))
        rw.require(is_whole, f"all of {node.name} can be fetched by name")
    for old, new in zip(node.outputs, outputs, strict=False):
        if new.node in rw.replacements:
            raise PassError(f"A rule returns {new.name}, which it replaces.")
        if new.dtype is not None and new.dtype.removesuffix("_ref") != old.dtype:
            raise PassError(f"A rule replaces the {old.dtype} {old.name} with a {new.dtype}.")
        if new.node not in staged:
            is_copy = node.device not in ("", new.node.device) and new.node.op != "Const"
            rw.require(not is_copy, f"{node.name} moves its value to another device")
        elif not types.shapes_compatible(rw.shape(old), rw.shape(new)):
            before, after = (types.format_shape(rw.shape(value)) for value in (old, new))
            raise PassError(f"A rule changes the shape of {old.name} from {before} to {after}.")


def _has_captured_ports(rw: Rewriter, node: Node, count: int) -> bool:
    """In a function, only custom gradients look a node up, and they name the outputs they need."""
    ports = [value.port for value in captured_values(rw.context.program) if value.node is node]
    return bool(ports) and max(ports) < count


def _check_no_cycle(rw: Rewriter) -> None:
    """Merging siblings is wrong when one of them feeds another."""
    staged = set(rw.added)
    common = set.intersection(*({v.node for v in node.inputs} for node in rw.replacements))
    sources = [p for node in rw.added for p in rw.graph.predecessors(node) if p not in staged]
    sources += [before for node in rw.matched for before in node.control_inputs]
    waited_for = ancestors(sources, stop_at={node.name for node in common})
    for node in rw.replacements:
        rw.require(node not in waited_for, f"the merged nodes would wait for {node.name}")
