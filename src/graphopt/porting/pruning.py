"""Removes the loop variables and branch operands that nothing needs.

This suits a serving graph only: each function has one caller and no side effects.
"""

from collections.abc import Container, Sequence
from typing import Any, TypeVar

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.variables import behind_identities
from graphopt.ir import Graph, Node, Program
from graphopt.ir.traversal import ancestors, reachable

T = TypeVar("T")


def prune_interfaces(program: Program) -> bool:
    """Whether anything changed."""
    callers = calls.CallGraph(program).callers
    changed = False
    for graph in program.graphs:
        for node in graph.find(*op_kinds.LOOPS, *op_kinds.BRANCHES):
            bodies = calls.bodies(program, node)
            if bodies and all(len(callers[body]) == 1 for body in bodies):
                prune = _prune_loop if node.op in op_kinds.LOOPS else _prune_branch
                changed |= prune(node, bodies)
    return changed


def _prune_loop(node: Node, functions: list[Graph]) -> bool:
    condition, body = functions
    for index, result in enumerate(body.results):
        if behind_identities(result.inputs[0]).node is body.arguments[index]:
            node.graph.redirect(node.output(index), node.inputs[index])
    read = [port for port, _, _ in node.graph.data_edges(node)]
    needed = reachable(
        [*read, *_arguments_behind(condition, condition.results)],
        lambda index: _arguments_behind(body, [body.results[index]]),
    )
    if len(needed) == len(node.inputs) or not read:
        return False
    _keep_results(body, needed)
    for function in functions:
        _keep_arguments(function, needed)
    _rebuild(node, needed, needed, T=_kept(node.attr("T"), needed))
    return True


def _prune_branch(node: Node, branches: list[Graph]) -> bool:
    read = {port for port, _, _ in node.graph.data_edges(node)}
    needed = {i for b in branches for i in _arguments_behind(b, _kept(b.results, read))}
    if (len(needed), len(read)) == (len(node.inputs) - 1, len(node.outputs)) or not read:
        return False
    for branch in branches:
        _keep_results(branch, read)
        _keep_arguments(branch, needed)
    types = {"Tin": _kept(node.attr("Tin"), needed), "Tout": _kept(node.attr("Tout"), read)}
    _rebuild(node, {0, *(index + 1 for index in needed)}, read, **types)
    return True


def _kept(items: Sequence[T], indices: Container[int]) -> list[T]:
    return [item for index, item in enumerate(items) if index in indices]


def _arguments_behind(function: Graph, results: list[Node]) -> list[int]:
    live = ancestors(results)
    return [index for index, argument in enumerate(function.arguments) if argument in live]


def _keep_results(function: Graph, indices: Container[int]) -> None:
    assert function.header is not None
    function.results = _keep(function.results, function.header.signature.output_arg, indices)


def _keep_arguments(function: Graph, indices: Container[int]) -> None:
    assert function.header is not None
    function.arguments = _keep(function.arguments, function.header.signature.input_arg, indices)
    function.header.ClearField("arg_attr")


def _keep(nodes: list[Node], declarations: Any, indices: Container[int]) -> list[Node]:
    for index in reversed(range(len(nodes))):
        if index not in indices:
            nodes[index].graph.remove(nodes[index])
            del declarations[index]
    return _kept(nodes, indices)


def _rebuild(node: Node, slots: Container[int], ports: Container[int], **types: Any) -> None:
    graph = node.graph
    attrs = {name: attr for name, attr in node.attrs.items() if not name.startswith("_")}
    attrs.update(types, output_shapes=_kept(node.attr("output_shapes"), ports))
    inputs = _kept(node.inputs, slots)
    new = graph.add(node.op, node.name, inputs, attrs, control_inputs=node.control_inputs)
    for old, value in zip(_kept(node.outputs, ports), new.outputs, strict=True):
        graph.redirect(old, value)
    graph.remove(node)
    graph.rename(new, node.name)
