"""Turns the reads and writes of variables into dataflow, through calls, branches and loops."""

from collections.abc import Collection, Iterable, Mapping

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.frames import v1_nesting
from graphopt.errors import InputError
from graphopt.ir import RESULT, Graph, Node, Program, Value, interface
from graphopt.ir.traversal import descendants, topological_order
from graphopt.passes.weights.freeze import READS, read_of
from graphopt.rewriting.building import Builder
from graphopt.rewriting.replacing import bypass
from graphopt.rewriting.specialising import own_copy

_HANDS_ON = ("Identity", "IdentityN")
_HARMLESS = op_kinds.VARIABLE_READS | {"DisableCopyOnRead", RESULT}
_COMBINES = {"Assign": "", "AssignAdd": "AddV2", "AssignSub": "Sub"}
_SCATTERS = ("Update", "Add", "Sub", "Min", "Max")

_Uses = dict[Node, dict[int, Value]]
"""For each node in order: the variable, by its first handle, that each input slot is given."""


def written(program: Program, nodes: Collection[Node], handles: Iterable[Value]) -> list[Value]:
    """The handles whose variables these nodes of one graph may change."""
    found: dict[Value, None] = {}
    for node, slots in _uses(nodes, handles).items():
        bodies, first = calls.bodies(program, node), int(node.op in op_kinds.BRANCHES)
        for slot, handle in slots.items():
            inner = [(calls.live_nodes(f), [f.arguments[slot - first].output()]) for f in bodies]
            if any(written(program, *each) for each in inner) if bodies else _writes(node, slot):
                found[handle] = None
    return list(found)


def thread(
    program: Program, nodes: Collection[Node], first: Mapping[Value, Value]
) -> dict[Value, Value]:
    """Given each handle's value before the nodes run, returns its value afterwards."""
    uses, latest = _uses(nodes, first), dict(first)
    versions: dict[Value, list[tuple[Collection[Node], Value]]] = {handle: [] for handle in first}
    nesting = v1_nesting(next(iter(uses)).graph) if uses else {}
    for node, slots in uses.items():
        if node.op in _HANDS_ON or node.op == RESULT:
            continue
        if nesting[node]:
            raise _refusal(node, "lies in a TF1 loop or branch; --pass raise-flow may lift that")
        later = descendants([node])
        if calls.bodies(program, node):
            changed = _through_bodies(program, node, slots, latest)
        elif _writes(node, min(slots)):
            changed = {slots[min(slots)]: _updated(node, latest[slots[min(slots)]])}
            _replace(node, *changed.values())
        else:
            changed = {}
            for slot, handle in slots.items():
                seen = [
                    first[handle],
                    *(value for after, value in versions[handle] if node in after),
                ]
                _read(node, slot, seen[-1])
        for handle, value in changed.items():
            latest[handle] = value
            versions[handle].append((later, value))
    for node, slots in uses.items():
        for slot, handle in slots.items() if node.op in _HANDS_ON or node.op == RESULT else ():
            if node.graph.is_function or node.outputs[slot].dtype != "resource":
                node.graph.set_input(node, slot, latest[handle])
                dtype = latest[handle].dtype or ""
                interface.retype_read(node, slot, dtype)
                if node.op != RESULT:
                    interface.retype_value(node.output(slot), dtype)
    return latest


def _uses(nodes: Collection[Node], handles: Iterable[Value]) -> _Uses:
    aliases, uses = {handle: handle for handle in handles}, {}
    for node in topological_order(next(iter(aliases)).node.graph) if aliases else ():
        slots = {slot: aliases[v] for slot, v in enumerate(node.inputs) if v in aliases}
        if slots and node in nodes:
            uses[node] = slots
            # An Identity of a TF1 variable shares its buffer, and so sees later writes.
            if node.op in _HANDS_ON or node.op in op_kinds.LOOPS:
                aliases |= {node.output(slot): handle for slot, handle in slots.items()}
    return uses


def _writes(node: Node, slot: int) -> bool:
    if node.op in _HARMLESS or node.op in _HANDS_ON:
        return False
    takes_ref = node.op_def is None or any(arg.is_ref for arg in node.op_def.input_arg)
    return node.inputs[slot].dtype == "resource" or (takes_ref and not slot)


def _read(node: Node, slot: int, value: Value) -> None:
    build = Builder(node)
    if node.op in READS:
        _replace(node, read_of(build, node, value))
    elif node.op in _HARMLESS:
        _replace(node, build.const(True))
    else:
        node.graph.set_input(node, slot, value)


def _updated(node: Node, value: Value) -> Value:
    build, op = Builder(node), node.op.removeprefix("Resource").removesuffix("VariableOp")
    operands = node.inputs[1:]
    if op in _COMBINES:
        return build.op(_COMBINES[op], value, *operands) if _COMBINES[op] else operands[0]
    if op == "StridedSliceAssign":
        shape = build.op("Shape", value)
        places = build.op("Reshape", build.op("Range", 0, build.op("Size", value), 1), shape)
        masks = {name: node.attr(name) for name in node.attrs if name.endswith("_mask")}
        places = build.op("StridedSlice", places, *operands[:3], **masks)
        updates = build.op("BroadcastTo", operands[3], build.op("Shape", places))
        flat = [build.reshape(x, [-1]) for x in (value, updates)]
        changed = build.op("TensorScatterUpdate", flat[0], build.reshape(places, [-1, 1]), flat[1])
        return build.op("Reshape", changed, shape)
    kind = op.removeprefix("Scatter").removeprefix("Nd")
    if not op.startswith("Scatter") or kind not in _SCATTERS:
        raise _refusal(node, "has no plain form")
    indices, updates = operands
    if "Nd" not in op:
        updates = build.op(
            "BroadcastTo", updates, build.op("Shape", build.op("GatherV2", value, indices, 0))
        )
        indices = build.op("ExpandDims", indices, -1)
    return build.op(f"TensorScatter{kind}", value, indices, updates)


def _replace(node: Node, value: Value) -> None:
    node.graph.hand_over_reads(node, {0: value})
    node.graph.pinned.discard(node.name)
    bypass(node)


def _through_bodies(
    program: Program, node: Node, slots: dict[int, Value], latest: Mapping[Value, Value]
) -> dict[Value, Value]:
    """Each variable enters the functions as a tensor, and leaves them as one."""
    is_loop, first = node.op in op_kinds.LOOPS, int(node.op in op_kinds.BRANCHES)
    if len(set(slots.values())) < len(slots) or node.op not in op_kinds.FUNCTIONAL:
        raise _refusal(node, "takes it twice, or in an unusual way")
    for function in dict.fromkeys(calls.bodies(program, node)):
        own_copy(program, node, function)
    dtypes = {slot: latest[handle].dtype or "" for slot, handle in slots.items()}
    for function in dict.fromkeys(calls.bodies(program, node)):
        entering = {slot: function.arguments[slot - first].output() for slot in slots}
        if not is_loop and any(n.op == RESULT for n in _uses(set(function), entering.values())):
            raise _refusal(node, "returns its handle")
        _thread_function(program, function, entering, dtypes, returns=not is_loop)
    changed = {}
    for slot, handle in slots.items():
        node.graph.set_input(node, slot, latest[handle])
        if is_loop:
            interface.retype_value(node.output(slot), dtypes[slot])
            changed[handle] = node.output(slot)
        else:
            interface.retype_read(node, slot, dtypes[slot])
            changed[handle] = interface.add_output(node, dtypes[slot])
    return changed


def _thread_function(
    program: Program,
    function: Graph,
    entering: Mapping[int, Value],
    dtypes: Mapping[int, str],
    returns: bool,
) -> None:
    nodes = set(function)
    first = {
        handle: Builder(handle.node).op("Identity", handle, T=dtypes[slot])
        for slot, handle in entering.items()
    }
    last = thread(program, nodes, first)
    for slot, handle in entering.items():
        interface.retype_value(handle, dtypes[slot])
        if returns:
            interface.add_result(
                function, "state", Builder(handle.node).op("Identity", last[handle])
            )


def _refusal(node: Node, why: str) -> InputError:
    return InputError(
        f"A variable's updates cannot be followed: {node.op} ({node.name}) {why}. Choose another "
        "--signature, or keep that op out with --pass cut."
    )
