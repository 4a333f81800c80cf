"""Makes inner tensors a signature's inputs and outputs."""

from collections.abc import Collection, Iterable, Mapping
from typing import Annotated

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.effects import Effect
from graphopt.analysis.entry_points import select_signature
from graphopt.analysis.frames import v1_nesting
from graphopt.errors import InputError
from graphopt.ir import Node, Program, Signature, TensorRef, Value
from graphopt.ir.signature import node_name_for
from graphopt.ir.traversal import ancestors, behind_identities, reachable, topological_order
from graphopt.passes.surgery.dropping import drop_other_signatures, drop_the_rest
from graphopt.passes.surgery.editing import SignatureEditor, free_key
from graphopt.passes.surgery.naming import Names, Spot
from graphopt.rewriting import PassContext, Place, register_pass
from graphopt.rewriting.inlining import inline_call, inline_nested, why_cannot_inline
from graphopt.rewriting.replacing import add_waits
from graphopt.rewriting.results import Bridge


@register_pass("cut", "changes-model", "inference", changes_signature=True, place=Place("open"))
def cut(
    context: PassContext,
    *,
    inputs: Annotated[str | None, "the tensors to take, joined by +"] = None,
    outputs: Annotated[str | None, "the tensors to return; without it, the same as before"] = None,
) -> None:
    """Make the signature take and return the named inner tensors, and drop the rest."""
    if not inputs and not outputs:
        raise InputError("cut needs a tensor. Write cut:inputs=A+B,outputs=C+D, or one of the two.")
    editor, main = SignatureEditor(context), context.program.main
    names = Names(context.program, editor.before)
    kept_inputs = {value: key for key, value in editor.inputs.items()}
    starts = _spots(names, inputs, editor.inputs, kept_inputs)
    ends = _spots(names, outputs, editor.outputs, kept_inputs)
    starts = {key: spot for key, spot in starts.items() if spot.value not in kept_inputs}
    drop_other_signatures(context, editor.before)
    former = editor.release_outputs()
    taps = _tapped(context, editor, [*starts.values(), *ends.values()])
    results = {key: editor.tap(taps[spot].output()) for key, spot in ends.items()} or former
    inline_nested(context, ancestors([*former.values(), *results.values()], main.fed))
    served = ancestors(former.values(), main.fed)
    opened = {key: taps[spot].output() for key, spot in starts.items()}
    witness, before, front = _witness(editor, results, opened, _writers(context, served))

    fed = {}
    for key, value in {**editor.inputs, **opened}.items():
        fed[key] = value
        if value.node.op not in op_kinds.PLACEHOLDERS:
            fed[key] = editor.placeholder(key, value.dtype, editor.shape(value))
            main.redirect(value, fed[key])
    kept = _detach(context, list(results.values()), ancestors(former.values()))
    if idle := [key for key in opened if fed[key].node not in kept]:
        raise InputError(f"No output of the cut depends on {idle[0]}. Leave that input out.")
    fed = {key: value for key, value in fed.items() if value.node in kept}
    for node in main.find("Placeholder", "PlaceholderV2"):
        if node in kept and node.output() not in fed.values():
            fed[free_key(Spot((), node.output()).key, fed)] = node.output()
    for node in results.values():
        context.applied(node.inputs[0].node, "cut")
    after = editor.declare(fed, {key: node.output() for key, node in results.items()})
    context.program.carried = {
        key: state
        for key, state in context.program.carried.items()
        if key in fed and state.output in results
    }
    drop_the_rest(context)
    same = {key: key for key in fed.keys() & editor.inputs.keys()}
    # A bare graph's keys are the names of its nodes.
    former_keys = {
        key: key if before.name else ref.node_name for key, ref in before.outputs.items()
    }
    context.report.bridge = Bridge(
        select_signature(witness, before.name or None),
        after,
        same,
        former_keys,
        witness=witness,
        front=front,
    )


def _spots(
    names: Names, listed: str | None, own: Mapping[str, Value], inputs: Mapping[Value, str]
) -> dict[str, Spot]:
    """By their new keys. A key of the signature stays."""
    found: dict[str, Spot] = {}
    for name in filter(None, (each.strip() for each in (listed or "").split("+"))):
        spot = Spot((), own[name]) if name in own else names.find(name)
        if spot not in found.values():
            key = name if name in own else free_key(spot.key, {*found, *inputs.values()})
            found[key] = spot
    return found


def _tapped(
    context: PassContext, editor: SignatureEditor, spots: Iterable[Spot]
) -> dict[Spot, Node]:
    """Inline the calls around each, and let all its readers read one node of the main graph."""
    main, taps = context.program.main, {}
    opened: dict[tuple[Node, ...], dict[Value, Value]] = {}

    def outside(path: tuple[Node, ...], value: Value) -> Value:
        if path and path not in opened:
            call = outside(path[:-1], path[-1].output()).node
            function = calls.bodies(context.program, call)[0]
            if reason := why_cannot_inline(context, call, function):
                raise InputError(
                    f"Cannot cut inside {call.name}: {reason}. Name that call's inputs or outputs."
                )
            opened[path] = inline_call(context, call, function)
        return opened[path][value] if path else value

    # A call's own output gets its tap before the call is inlined.
    for spot in sorted(dict.fromkeys(spots), key=lambda spot: len(spot.path)):
        value = outside(*spot)
        taps[spot] = tap = editor.tap(value)
        for reader, slot in main.uses(value):
            if reader is not tap and not _needs_reference(reader, slot):
                main.set_input(reader, slot, tap.output())
    return taps


def _needs_reference(reader: Node, slot: int) -> bool:
    return not slot and reader.op_def is not None and any(a.is_ref for a in reader.op_def.input_arg)


def _writers(context: PassContext, nodes: Iterable[Node]) -> dict[Node, set[Node]]:
    """Each node that changes state, and the variables or tables that it is given."""
    found = {
        node: {behind_identities(v).node for v in node.inputs if _is_handle(v)}
        for node in nodes
        if context.facts.effects.of(node) is Effect.WRITES
    }
    return {node: holders for node, holders in found.items() if holders}


def _is_handle(value: Value) -> bool:
    return value.dtype == "resource" or (value.dtype or "").endswith("_ref")


def _witness(
    editor: SignatureEditor,
    results: Mapping[str, Node],
    opened: Mapping[str, Value],
    writers: Collection[Node],
) -> tuple[Program, Signature, Signature | None]:
    """The original, a signature of it that returns the new outputs, and one for the new inputs."""
    program, old = editor.program.copy(), editor.before
    program.meta.ClearField("object_graph_def")
    program.meta.signature_def.pop(old.name, None)
    nesting = v1_nesting(editor.program.main)
    updates = [program.main[node.name] for node in writers if not nesting[node]]

    def returning(values: Mapping[str, Value]) -> Signature:
        refs = {}
        for key, value in values.items():
            twin, attrs = program.main.value(value.name), {"T": value.dtype}
            end = program.main.add(
                "Identity", f"original/{node_name_for(key)}", [twin], attrs, control_inputs=updates
            )
            refs[key] = TensorRef(end.output().name, value.dtype or "", None)
        return Signature(old.name, old.inputs, refs, old.setup)

    whole = returning({key: node.output() for key, node in results.items()})
    if old.name:
        program.declare(whole)
    else:
        setup = [name for step in old.setup for name in step]
        program.requested_inputs = tuple(ref.tensor for ref in old.inputs.values())
        program.requested_outputs = (*(ref.tensor for ref in whole.outputs.values()), *setup)
    return program, whole, returning(opened) if opened else None


def _detach(context: PassContext, results: list[Node], served: Iterable[Node]) -> dict[Node, None]:
    """Make the results wait only for what they need. Returns that."""
    main, effects = context.program.main, context.facts.effects
    nesting, writers = v1_nesting(main), _writers(context, served)

    def needs(node: Node) -> list[Node]:
        pivots = [before for before in node.control_inputs if nesting[before]]
        return [*(value.node for value in node.inputs), *pivots]

    kept, updates = reachable(results, needs), list[Node]()
    while more := [n for n, holders in writers.items() if n not in kept and holders & kept.keys()]:
        updates += more
        kept = reachable([*kept, *more], needs)
    unfed = [node for node in main.find(*op_kinds.PLACEHOLDERS) if node not in kept]
    front = reachable(unfed, _readers)
    checks = [n for n in ancestors(kept) if n.op == "Assert" and n not in front and not nesting[n]]
    kept = reachable([*kept, *checks], needs)

    waits: dict[Node, set[Node]] = {}
    for node in topological_order(main):
        lost = [before for before in node.control_inputs if before not in kept]
        waited = set().union(*(waits[before] for before in lost))
        if node in kept:
            for before in lost:
                main.remove_control(before, node)
            add_waits(sorted(waited, key=lambda n: n.name), [node])
        else:
            direct = [
                n for n in node.control_inputs if n in kept and effects.of(n) is not Effect.NONE
            ]
            waits[node] = waited | set(direct)
    add_waits([node for node in updates if not nesting[node]], results)
    return kept


def _readers(node: Node) -> list[Node]:
    return [reader for _, reader, _ in node.graph.data_edges(node)]
