"""How many learned numbers a signature uses."""

import math

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.facts import Facts, Scope
from graphopt.ir import Node, Program, Signature, types
from graphopt.ir.traversal import reachable


def parameter_count(program: Program, signature: Signature) -> int:
    """Elements of the variables that it reads, and of its floating-point constant arrays."""
    facts = Facts(program)
    live = facts.calls.signature_nodes(signature)

    def running(scope: Scope, nodes: list[Node]) -> list[Node]:
        return [node for node in nodes if scope.graph.is_function or node in live]

    def entered(scope: Scope) -> list[Scope]:
        sites = running(scope, calls.call_sites(program, scope.graph))
        return [inner for site in sites for inner in scope.enter(site)]

    sizes: dict[str | Node, int] = {}
    for scope in reachable([facts.scope(program.main)], entered):
        for node in running(scope, scope.graph.find("Const", "Variable", "VariableV2")):
            shape = scope.shape(node.output())
            if shape and (node.output().dtype or "").removesuffix("_ref") in types.FLOATS:
                sizes[node] = types.element_count(shape) or 0
        for node in running(scope, scope.graph.find(*op_kinds.VARIABLE_READS)):
            handle = scope.of(node.inputs[0]).handle
            if handle is not None and handle.variable is not None:
                sizes[handle.variable] = math.prod(program.weights.shape(handle.variable))
    return sum(sizes.values())
