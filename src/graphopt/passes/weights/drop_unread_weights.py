"""Finds the variables that are passed around or stored, and never read."""

from graphopt.analysis import calls, op_kinds
from graphopt.ir import Node, interface
from graphopt.ir.traversal import reachable
from graphopt.passes.weights.checkpoint import Checkpoint, entry_lists, remove_with_readers
from graphopt.passes.weights.handles import why_fixed_interface
from graphopt.rewriting import PassContext, Place, Try, cleanup, register_pass

_BOOKKEEPING = op_kinds.ops(
    "VarHandleOp ReadVariableOp VarIsInitializedOp AssignVariableOp Identity"
)
# Dropping less saves nothing, and a caller may look such a variable up as a setting.
_MAX_KEPT_BYTES = 4096
_PLACE = Place("finish", [Try(0.01, usual=True)], foreseen=False, does="drop unread weights")


@register_pass("drop-unread-weights", use="inference", place=_PLACE)
def drop_unread_weights(context: PassContext) -> None:
    """Stop passing a function the variables that it does not read, which costs time in every
    call, and drop from the checkpoint the large ones that no function takes any more."""
    with context.editing():
        released = _drop_arguments(context)
    drop_variables(context, released)


def drop_variables(context: PassContext, released: set[int]) -> None:
    """Of these objects, the large variables that no function takes."""
    with context.editing():
        checkpoint = Checkpoint.of(context)
        if not isinstance(checkpoint, str):
            _drop_variables(context, checkpoint, released)
            checkpoint.commit()


def _drop_arguments(context: PassContext) -> set[int]:
    """Returns the objects that some exported function took, and now does not."""
    released: set[int] = set()
    program, exported = context.program, context.program.meta.object_graph_def.concrete_functions
    for function in context.graphs:
        sites = context.facts.calls.callers[function]
        if not function.is_function or any(site.op not in op_kinds.CALLS for site in sites):
            continue
        if why_fixed_interface(context, function):
            continue
        cleanup.drop_unread(context, function.find("ReadVariableOp"))
        bound = context.facts.variables.bound_objects(function)
        gone = {
            index
            for index, argument in enumerate(function.arguments)
            if argument.output().dtype == "resource" and not function.successor_count(argument)
            if argument in bound or function.name not in exported
            if argument.name not in function.pinned
        }
        for index in sorted(gone):
            context.applied(function.arguments[index], "drop unread argument")
        if gone:
            released.update(bound[a] for i in gone if (a := function.arguments[i]) in bound)
            interface.remove_arguments(program, function, gone)
            for site in sites:
                interface.remove_operands(site, gone)
    return released


def _drop_variables(context: PassContext, checkpoint: Checkpoint, released: set[int]) -> None:
    """A variable that no function ever took is there for the caller to read, and stays."""
    program, variables = context.program, context.facts.variables
    objects = program.meta.object_graph_def
    if program.keras_objects:
        return  # Keras' own loader rebuilds the layers, and expects each of their variables.
    used = {i for function in objects.concrete_functions.values() for i in function.bound_inputs}
    for node in objects.nodes:
        used.update(reference.node_id for reference in node.dependencies)
        for slot in node.slot_variables:
            used.update((slot.original_variable_node_id, slot.slot_variable_node_id))
    ids = {
        key: object_id
        for object_id, key in variables.object_keys.items()
        if object_id in released and object_id not in used
        if program.weights.stored_bytes(key) > _MAX_KEPT_BYTES
    }
    savers = (checkpoint.saver, checkpoint.restorer)
    sites = [site for function in savers for site in context.facts.calls.callers[function]]
    doomed = {
        key: users
        for holder, key in variables.keys.items()
        if key in ids and (users := _bookkeeping(holder, sites))
    }
    for keys in entry_lists(checkpoint):
        if doomed.keys() >= set(keys):
            del doomed[keys[0]]  # SaveV2 needs something to write.
    if not doomed:
        return
    for users in doomed.values():
        context.applied(users[0], "drop unread variable")
    context.baked_weights()
    checkpoint.remove({ids[key]: key for key in doomed})
    nodes = dict.fromkeys(node for users in doomed.values() for node in users)
    for site in sites:
        function = calls.callee(program, site)
        assert function is not None
        gone = {slot for slot, value in enumerate(site.inputs) if value.node in nodes}
        arguments = [function.arguments[slot] for slot in sorted(gone)]
        remove_with_readers([reader for a in arguments for reader in a.output().readers])
        interface.remove_arguments(program, function, gone)
        interface.remove_operands(site, gone)
    remove_with_readers(list(nodes))


def _bookkeeping(holder: Node, saver_sites: list[Node]) -> list[Node]:
    """The handle and its users in the main graph. Empty if any does more than save or fill it."""
    graph = holder.graph
    users = reachable([holder], lambda n: [r for r in graph.successors(n) if r not in saver_sites])
    is_idle = all(node.op in _BOOKKEEPING and node.name not in graph.pinned for node in users)
    return list(users) if is_idle else []
