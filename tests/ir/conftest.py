import pytest

from graphopt.ir import Graph


@pytest.fixture
def graph():
    """`y = Sub(b, a)` on the halves of `x`, with `y` waiting for `gate` and `done` for `y`."""
    graph = Graph()
    x = graph.add("Placeholder", "x", attrs={"dtype": "float32", "shape": (2, None)})
    halves = graph.add("Unpack", "halves", x.outputs, {"T": "float32", "num": 2})
    gate = graph.add("NoOp", "gate")
    y = graph.add("Sub", "y", halves.outputs[::-1], {"T": "float32"}, control_inputs=[gate])
    graph.add("NoOp", "done", control_inputs=[y])
    return graph
