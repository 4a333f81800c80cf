"""Removes the loop variables and branch operands that nothing needs.

This suits a frozen graph only: each function has one caller and no side effects.
"""

from graphopt.analysis import calls, op_kinds
from graphopt.ir import Graph, Node, Program, interface
from graphopt.rewriting.loop_variables import arguments_behind, unneeded_variables


def prune_interfaces(program: Program) -> bool:
    """Whether anything changed."""
    callers = calls.CallGraph(program).callers
    changed = False
    for graph in program.graphs:
        for node in graph.find(*op_kinds.LOOPS, *op_kinds.BRANCHES):
            bodies = calls.bodies(program, node)
            if bodies and all(len(callers[body]) == 1 for body in bodies):
                prune = _prune_loop if node.op in op_kinds.LOOPS else _prune_branch
                changed |= prune(program, node, bodies)
    return changed


def _prune_loop(program: Program, node: Node, functions: list[Graph]) -> bool:
    condition, body = functions
    node.graph.hand_over_reads(node, {i: node.inputs[i] for i in calls.invariants(body)})
    gone = unneeded_variables(node, condition, body)
    if gone:
        interface.remove_loop_variables(program, node, gone)
    return bool(gone)


def _prune_branch(program: Program, node: Node, branches: list[Graph]) -> bool:
    read = {port for port, _, _ in node.graph.data_edges(node)}
    needed = {i for b in branches for i in arguments_behind(b, [b.results[p] for p in read])}
    gone, unread = set(range(len(node.inputs) - 1)) - needed, set(range(len(node.outputs))) - read
    if not read or not (gone or unread):
        return False
    for branch in branches:
        interface.remove_results(branch, unread)
        interface.remove_arguments(program, branch, gone)
    interface.remove_operands(node, gone, unread)
    return True
