"""The variables that a caller can change through a TF2 model's exported functions."""

from collections.abc import Iterator

from graphopt.analysis import calls, op_kinds, training
from graphopt.analysis.effects import Effect
from graphopt.analysis.facts import Facts
from graphopt.ir import ARGUMENT, Graph, Node, Value
from graphopt.ir.traversal import reachable

_Writes = set[tuple[Node, bool]]
"""Arguments that a function writes, and whether that write updates a batch norm's averages."""


def settable_variables(facts: Facts) -> set[str]:
    """Checkpoint keys.

    Keras 2 and TF Hub trace each layer in training mode too. Such a forward pass moves the
    averages of batch norm, which does not count. A function that also trains a weight is a
    training step that somebody exported on purpose, and all that it writes counts.
    """
    program, variables = facts.program, facts.variables
    objects = program.meta.object_graph_def
    restorers = {
        name
        for saved in objects.nodes
        for saveable in saved.saveable_objects.values()
        for name in objects.nodes[saveable.restore_function].function.concrete_functions
    }
    writes: dict[Graph, _Writes] = {}
    keys: set[str] = set()
    for function in facts.calls.bottom_up:
        if not function.is_function or facts.effects.of_function(function) is not Effect.WRITES:
            writes[function] = set()
            continue
        writes[function] = {found for node in function for found in _writes(facts, node, writes)}
        bound = {} if function.name in restorers else variables.bound_objects(function)
        written = [(bound[a], is_average) for a, is_average in writes[function] if a in bound]
        trains = any(objects.nodes[i].variable.trainable for i, average in written if not average)
        keys.update(
            variables.object_keys[index]
            for index, is_average in written
            if index in variables.object_keys and (trains or not is_average)
        )
    return keys


def _writes(facts: Facts, node: Node, known: dict[Graph, _Writes]) -> Iterator[tuple[Node, bool]]:
    if facts.effects.of(node) is not Effect.WRITES or node.op == "DisableCopyOnRead":
        return
    bodies = calls.bodies(facts.program, node)
    if bodies and all(body in known for body in bodies):
        handles = [
            (operand, is_average)
            for body in bodies
            for argument, operand in zip(body.arguments, calls.operands(node), strict=True)
            for is_average in (False, True)
            if (argument, is_average) in known[body]
        ]
    else:
        handles = [(value, training.moves_average(node)) for value in node.inputs]
    for handle, is_average in handles:
        origins = reachable([handle], _handed_on) if handle.dtype == "resource" else {}
        yield from ((value.node, is_average) for value in origins if value.node.op == ARGUMENT)


def _handed_on(handle: Value) -> list[Value]:
    """The handles that this one may be."""
    node = handle.node
    if node.op in op_kinds.LOOPS | {"IdentityN"}:
        return [node.inputs[handle.port]]
    return [value for value in node.inputs if value.dtype == "resource"]
