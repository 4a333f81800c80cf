import pytest
import tensorflow as tf

from graphopt.analysis.calls import CallGraph
from graphopt.analysis.entry_points import select_signature
from graphopt.analysis.origins import origins
from tests.support import placeholder


def looped(step, *state):
    return tf.while_loop(lambda *_: True, step, state, maximum_iterations=2)


@tf.function(autograph=False)
def negated(p, q):
    return -p, -q


CASES = {
    "one result of a call": (lambda a, b: negated(a, b)[1], {"Cos"}),
    "a branch's condition": (lambda a, b: tf.cond(a > 0, lambda: b, lambda: -b), {"Sin", "Cos"}),
    "one loop variable": (lambda a, b: looped(lambda p, q: (-p, -q), a, b)[0], {"Sin"}),
    "swapped in a loop": (lambda a, b: looped(lambda p, q: (q, p), a, b)[0], {"Sin", "Cos"}),
    "only a shape": (lambda a, b: tf.reshape(a, tf.raw_ops.Shape(input=b)), {"Sin"}),
}


@pytest.mark.parametrize("kind", CASES)
def test_an_output_is_traced_to_the_values_that_reach_it(program_of, kind):
    function, expected = CASES[kind]

    def build():
        x = placeholder()
        tf.identity(function(tf.sin(x), tf.cos(x)), "y")

    program = program_of(build, outputs="y")
    found = origins(CallGraph(program), select_signature(program), "y")
    assert {node.op for node in found} & {"Sin", "Cos"} == expected
