"""State on which no output depends, such as the seeds that Keras advances in every call."""

import itertools
from collections.abc import Collection, Iterator

from graphopt.analysis import calls
from graphopt.analysis.effects import Effect
from graphopt.analysis.facts import Facts
from graphopt.grouping import grouped
from graphopt.ir import RESULT, Node, Value
from graphopt.ir.traversal import reachable
from graphopt.rewriting.replacing import bypass


def drop_idle_state(facts: Facts, served: Collection[Node]) -> None:
    """Remove the writes of each variable that is read only to be written again."""
    uses = [
        (facts.of(value).variable, node)
        for node in itertools.chain(served, *facts.calls.functions_of(served))
        for value in node.inputs
        if value.dtype == "resource" and calls.callee(facts.program, node) is None
    ]
    by_variable = grouped(uses, lambda use: use[0])
    for group in () if None in by_variable else by_variable.values():
        writes = {node for _, node in group if node.op == "AssignVariableOp"}
        reads = [node for _, node in group if node not in writes]
        if writes and all(n.op == "ReadVariableOp" and n.graph.is_function for n in reads):
            values = reachable([node.output() for node in reads], _computed_from)
            readers = {reader for value in values for reader in value.readers}
            if not any(_is_felt(facts, reader) for reader in readers - writes):
                for write in writes:
                    bypass(write)


def _computed_from(value: Value) -> Iterator[Value]:
    for reader, slot in value.node.graph.uses(value):
        yield from [reader.output(slot)] if reader.op == "IdentityN" else reader.outputs


def _is_felt(facts: Facts, node: Node) -> bool:
    is_end = node.op == RESULT or not node.graph.is_function
    return is_end or facts.effects.of(node) is Effect.WRITES
