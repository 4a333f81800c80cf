"""Looks at what a model has XLA compile."""

from graphopt.analysis.calls import MUST_COMPILE, CallGraph
from tests.support import served_nodes


def compiled_calls(model):
    return [node for node in served_nodes(model) if node.attr(MUST_COMPILE)]


def compiled_ops(model):
    functions = CallGraph(model.program).functions_of(compiled_calls(model))
    return {op for function in functions for op in function.op_types}
