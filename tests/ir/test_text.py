import numpy as np
import pytest
import tensorflow as tf

import graphopt
from graphopt.ir.text import node_text, to_text
from tests.support import placeholder, save_graph


def test_a_line_shows_ports_and_waits(graph):
    assert to_text(graph).splitlines() == [
        "x = Placeholder() {dtype=float32, shape=(2, None)}",
        "halves = Unpack(x) {num=2}",
        "gate = NoOp()",
        "y = Sub(halves:1, halves, ^gate)",
        "done = NoOp(^y)",
    ]


@pytest.mark.parametrize(
    ("op", "attrs", "line"),
    [
        ("MatMul", {"transpose_a": False, "transpose_b": True}, "MatMul() {transpose_b=True}"),
        ("NoOp", {"_note": "x", "_XlaScope": "a"}, "NoOp() {_XlaScope=a}"),
        ("Unheard", {"label": "é"}, r"Unheard() {label=\xe9}"),
        ("Const", {"value": np.int32([[1, 2]]), "dtype": "int32"}, "Const([[1, 2]])"),
        ("Const", {"value": np.zeros((3, 3), np.float32)}, "Const(float32[3,3])"),
    ],
)
def test_only_what_tells_something_is_shown(graph, op, attrs, line):
    assert node_text(graph.add(op, "n", attrs=attrs)) == f"n = {line}"


def test_a_function_shows_its_arguments_and_results(tmp_path):
    @tf.function(autograph=False)
    def negate(a):
        return -a

    path = save_graph(tmp_path / "g.pb", lambda: negate(placeholder(2)))
    (function,) = graphopt.load(path).program.functions.values()
    assert to_text(function).splitlines() == [
        f"def {function.name}(a: float32):",
        "  Neg = Neg(a)",
        "  Identity = Identity(Neg)",
        "  return Identity",
    ]
