"""Removes what the signatures that are left no longer need."""

from collections.abc import Collection, Iterable

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.entry_points import select_signature
from graphopt.ir import Node, Program, Signature
from graphopt.ir.flow_contexts import forget_contexts
from graphopt.ir.traversal import ancestors, reachable
from graphopt.passes.surgery import objects
from graphopt.passes.weights.drop_unread_weights import drop_variables
from graphopt.rewriting import PassContext
from graphopt.tfapi.lazy import variable_pb2

_VARIABLE_LISTS = ("variables", "local_variables")
_OF_TRAINING = ("queue_runners", "savers")


def drop_signatures(program: Program, names: Collection[str]) -> None:
    for name in names:
        del program.meta.signature_def[name]
    if program.object_graph is not None:
        listed = objects.signature_map(program).children
        objects.remove(program, [child.node_id for child in listed if child.local_name in names])


def drop_other_signatures(context: PassContext, kept: Signature) -> None:
    if others := sorted(context.program.signatures.keys() - {kept.name}):
        drop_signatures(context.program, others)
        context.note(f"The other signatures are dropped: {', '.join(others)}.")


def drop_the_rest(context: PassContext) -> None:
    """All but the signatures, and the saving and loading of what they use."""
    program = context.program
    if program.object_graph is not None:
        objects.keep_only_signatures(program)
    program.meta.signature_def.pop("__saved_model_train_op", None)
    _drop_idle_initialisers(program)
    prune_main(program)
    used = calls.CallGraph(program)
    kept = used.below([program.main, *used.exposed])
    program.functions = {name: f for name, f in program.functions.items() if f in kept}
    if program.object_graph is not None:
        context.refresh()
        drop_variables(context, set(context.facts.variables.object_keys))


def prune_main(program: Program) -> None:
    main, collections = program.main, program.meta.collection_def
    live = ancestors([*_used(program), *program.init_nodes, *_variable_nodes(program)])
    for node in main:
        if node not in live:
            main.remove(node)
    main.pinned, main.fed = ({n for n in names if n in main} for names in (main.pinned, main.fed))
    for node in main:
        if any(name.removeprefix("loc:@") not in main for name in node.attr("_class") or ()):
            node.drop_attrs("_class")
    forget_contexts(program)
    for key in list(collections):
        names = collections[key].node_list.value
        kept = [name for name in names if program.main_nodes(name)]
        if key in _OF_TRAINING or (names and not kept):
            del collections[key]
        elif names:
            names[:] = kept


def _used(program: Program) -> list[Node]:
    """What callers and savers reach by name."""
    saver, signatures = program.meta.saver_def, program.signatures.values()
    names = [saver.save_tensor_name, saver.restore_op_name, saver.filename_tensor_name]
    for signature in signatures or [select_signature(program)]:
        names += [ref.tensor for ref in signature.refs]
        names += [name for step in signature.setup for name in step]
    if program.object_graph is not None:
        names += [saved.constant.operation for saved in program.object_graph.nodes]
    return program.main_nodes(*names, *program.asset_tensors)


def _variable_nodes(program: Program) -> Iterable[Node]:
    for key in program.meta.collection_def.keys() & _VARIABLE_LISTS:
        for blob in program.meta.collection_def[key].bytes_list.value:
            held = variable_pb2.VariableDef.FromString(blob)
            names = held.initializer_name, held.snapshot_name, held.initial_value_name
            yield from program.main_nodes(held.variable_name, *names)


def _drop_idle_initialisers(program: Program) -> None:
    """Those of tables that nothing uses. A tokeniser's may need an op that is not installed."""
    used = ancestors(_used(program))
    groups = reachable(program.init_nodes, lambda n: n.control_inputs if n.op == "NoOp" else ())
    for group in (node for node in groups if node.op == "NoOp"):
        for step in group.control_inputs:
            filled = [
                value.node
                for value in step.inputs
                if value.dtype in ("resource", "string_ref")
                if value.node.op not in op_kinds.VARIABLES
            ]
            if filled and used.keys().isdisjoint(filled):
                program.main.remove_control(step, group)
