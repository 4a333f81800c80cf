import numpy as np
import pytest
import tensorflow as tf

from graphopt.analysis.fact import Fact, same_size
from graphopt.analysis.facts import Facts
from tests.support import placeholder


def called(function, *arguments):
    """Traced for any shape, so that only the caller can tell the sizes."""
    specs = [tf.TensorSpec(None, argument.dtype) for argument in arguments]
    return tf.function(function, input_signature=specs, autograph=False)(*arguments)


def branch(x, first, second):
    return tf.cond(tf.reduce_sum(x) > 0, lambda: called(first, x), lambda: called(second, x))


def loop(step, *state):
    free = [tf.TensorShape(None)] * len(state)
    return tf.while_loop(lambda *_: True, step, list(state), free, maximum_iterations=2)


def doubled(x):
    return tf.concat([x, x], 0)


@pytest.fixture
def fact_of(program_of):
    def answer(function, shape=(2, 3), fed=None):
        program = program_of(lambda: tf.identity(function(placeholder(*shape)), "y"))
        return Facts(program, fed).of(program.main.value("y"))

    return answer


SHAPES = {
    "call": (lambda x: called(tf.transpose, x), (3, 2)),
    "nested calls": (lambda x: called(lambda z: called(doubled, z), x), (4, 3)),
    "equal branches": (lambda x: branch(x, tf.sin, tf.cos), (2, 3)),
    "unequal sizes": (lambda x: branch(x, tf.sin, doubled), (None, 3)),
    "unequal ranks": (lambda x: branch(x, tf.sin, tf.reduce_sum), None),
    "steady loop": (lambda x: loop(lambda z: [z + 1], x)[0], (2, 3)),
    "growing loop": (lambda x: loop(lambda z: [doubled(z)], x)[0], (None, 3)),
    "growth a step later": (lambda x: loop(lambda a, b: [b, doubled(b)], x, x)[0], (None, 3)),
}


@pytest.mark.parametrize("kind", SHAPES)
def test_shapes_cross_calls_branches_and_loops(fact_of, kind):
    function, shape = SHAPES[kind]
    assert fact_of(function).shape == shape
    for x in (tf.ones([2, 3]), -tf.ones([2, 3])):
        assert tf.TensorShape(shape).is_compatible_with(function(x).shape)


VALUES = {
    "call": (lambda x: called(lambda z: tf.shape(z) * 2, x), [4, 6]),
    "equal branches": (lambda x: branch(x, tf.size, lambda z: tf.constant(6)), 6),
    "unequal branches": (lambda x: branch(x, tf.size, tf.rank), None),
    "handed round a loop": (lambda x: loop(lambda z, n: [-z, n], x, tf.constant(5))[1], 5),
    "changed in a loop": (lambda x: loop(lambda z, n: [z, n + 1], x, tf.constant(5))[1], None),
    "random": (lambda x: tf.random.uniform([2], seed=1), None),
    "default of a feed": (lambda x: tf.compat.v1.placeholder_with_default(1.0, []), None),
}


@pytest.mark.parametrize("kind", VALUES)
def test_a_value_is_known_only_if_every_run_gives_it(fact_of, kind):
    function, expected = VALUES[kind]
    known = fact_of(function).small
    assert (known if known is None else known.tolist()) == expected
    if expected is not None:
        assert function(tf.ones([2, 3])).numpy().tolist() == expected


def test_a_shared_function_knows_less_than_each_of_its_calls(program_of):
    shared = tf.function(tf.negative, input_signature=[tf.TensorSpec(None)], autograph=False)
    program = program_of(lambda: [shared(placeholder(rows, 3)) for rows in (2, 5)])
    facts, (function,) = Facts(program), program.functions.values()
    assert facts.of(function.arguments[0].output()).shape == (None, 3)
    calls = program.main.find("PartitionedCall")
    assert [facts.of(call.output()).shape for call in calls] == [(2, 3), (5, 3)]


def test_a_tensor_that_the_caller_may_feed_has_no_value(program_of):
    def build():
        tf.add(tf.constant(2, name="c"), 1, "y")

    plain, fed = program_of(build), program_of(build, inputs="c")
    assert Facts(plain).of(plain.main.value("y")).small == 3
    assert Facts(fed).of(fed.main.value("y")).small is None


def test_unknown_sizes_are_equal_only_when_they_must_be(fact_of):
    def outer(first, second):
        return first[:, None] * second[None]

    assert same_size(*fact_of(lambda x: outer(x, tf.exp(x)), [None]).sizes)
    assert not same_size(*fact_of(lambda x: outer(x, placeholder(None)), [None]).sizes)


def test_one_calls_inputs_decide_sizes_and_branches(fact_of):
    def function(x):
        return tf.cond(tf.shape(x)[0] > 4, lambda: doubled(x), lambda: x)

    assert fact_of(function, (None, 3)).shape == (None, 3)
    for shape in [(2, 3), (5, 3)]:
        expected = function(np.ones(shape)).shape
        assert fact_of(function, (None, 3), {"x:0": Fact(shape)}).shape == expected


def test_a_stale_recorded_shape_loses_to_an_inferred_one(program_of):
    program = program_of(lambda: tf.negative(placeholder(None, 3), "y"))
    program.main["y"].set_attr("_output_shapes", [(8, 3)], "list(shape)")
    assert Facts(program).of(program.main.value("y")).shape == (None, 3)
