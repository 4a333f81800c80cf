"""The working form of a model: networkx graphs, their functions, signatures and weights."""

from graphopt.ir.graph import Graph
from graphopt.ir.node import ARGUMENT, CONTROL_RESULT, RESULT, Node, Value
from graphopt.ir.program import Program
from graphopt.ir.signature import Signature, TensorRef
from graphopt.ir.types import Shape
from graphopt.ir.weights import Weights

__all__ = [
    "ARGUMENT",
    "CONTROL_RESULT",
    "RESULT",
    "Graph",
    "Node",
    "Program",
    "Shape",
    "Signature",
    "TensorRef",
    "Value",
    "Weights",
]
