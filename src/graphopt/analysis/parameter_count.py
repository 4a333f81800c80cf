"""How many learned numbers a signature uses."""

import math

from graphopt.analysis import op_kinds
from graphopt.analysis.facts import Facts, Scope
from graphopt.ir import Node, Program, Signature, types


def parameter_count(program: Program, signature: Signature) -> int:
    """Elements of the variables that it reads, and of its floating-point constant arrays."""
    facts = Facts(program)
    live = facts.calls.signature_nodes(signature)

    def running(scope: Scope, nodes: list[Node]) -> list[Node]:
        return [node for node in nodes if scope.graph.is_function or node in live]

    sizes: dict[str | Node, int] = {}
    for scope in facts.scopes_of(live):
        for node in running(scope, scope.graph.find("Const", "Variable", "VariableV2")):
            shape = scope.shape(node.output())
            if shape and (node.output().dtype or "").removesuffix("_ref") in types.FLOATS:
                sizes[node] = types.element_count(shape) or 0
        for node in running(scope, scope.graph.find(*op_kinds.VARIABLE_READS)):
            if (key := scope.of(node.inputs[0]).variable) is not None:
                sizes[key] = math.prod(program.weights.shape(key))
    return sum(sizes.values())
