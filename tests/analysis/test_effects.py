import pytest
import tensorflow as tf

from graphopt.analysis.effects import Effect, Effects
from tests.support import placeholder

STEPS = {
    "arithmetic": (lambda x, v: x + 1, Effect.NONE),
    "seeded draw": (lambda x, v: x + tf.random.stateless_uniform([], [1, 2]), Effect.NONE),
    "draw": (lambda x, v: x + tf.random.uniform([]), Effect.READS),
    "read": (lambda x, v: x + v, Effect.READS),
    "assignment": (lambda x, v: v.assign_add(x), Effect.WRITES),
    "assertion": (lambda x, v: [tf.debugging.Assert(True, [x]), x][1], Effect.WRITES),
}
PLACES = {
    "call": lambda step, x: tf.function(step, autograph=False)(x),
    "branch": lambda step, x: tf.cond(x > 0, lambda: x, lambda: step(x)),
    "loop condition": lambda step, x: tf.while_loop(lambda z: step(z) < 9, lambda z: [z + 1], [x]),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", STEPS)
def test_a_node_has_the_strongest_effect_of_its_bodies(program_of, kind, place):
    step, expected = STEPS[kind]

    def build():
        variable = tf.Variable(1.0)
        PLACES[place](lambda x: step(x, variable), placeholder())

    program = program_of(build)
    (*_, node) = (node for node in program.main if any(program.referenced_functions(node)))
    assert Effects(program).of(node) is expected


@pytest.mark.parametrize("op", ["Unheard", "WriteFile", "PyFuncStateless", "InplaceAdd", "Assign"])
def test_unknown_ops_and_those_that_only_claim_to_be_stateless_write(program_of, op):
    program = program_of(placeholder)
    assert Effects(program).of(program.main.add(op, "n")) is Effect.WRITES


def test_arithmetic_on_a_v1_variable_itself_is_a_read(program_of):
    def build():
        variable = tf.raw_ops.VariableV2(shape=[], dtype=tf.float32)
        tf.negative(tf.negative(variable, "first"), "second")

    program = program_of(build)
    found = [Effects(program).of(program.main[name]) for name in ("first", "second")]
    assert found == [Effect.READS, Effect.NONE]


def test_a_function_that_calls_itself_counts_as_writing(program_of):
    program = program_of(lambda: tf.function(tf.negative, autograph=False)(placeholder()))
    (function,) = program.functions.values()
    assert Effects(program).of_function(function) is Effect.NONE
    function.change_op(function.find("Neg")[0], function.name)
    assert Effects(program).of_function(function) is Effect.WRITES
