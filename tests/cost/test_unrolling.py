import pytest
import tensorflow as tf

from graphopt import InputError
from graphopt.cost import unrolling
from tests.support import placeholder as x

SQUARE = 4**3


@pytest.fixture(params=["v2", "v1"])
def control_flow(request):
    if request.param == "v1":
        tf.compat.v1.disable_control_flow_v2()
    yield request.param
    tf.compat.v1.enable_control_flow_v2()


def loop(condition, body=lambda y: y @ y, step=1, start=None, **options):
    first = x(4, 4) if start is None else start
    return tf.while_loop(condition, lambda i, y: [i + step, body(y)], [0, first], **options)[1]


@pytest.mark.parametrize("control_flow", ["v1"], indirect=True)
def test_a_counter_may_be_a_vector_of_one(cost, control_flow):
    def build():
        first = [tf.constant([0]), x(4, 4)]
        return tf.while_loop(lambda i, _: tf.squeeze(i < 100), lambda i, y: [i + 1, y @ y], first)

    assert cost(build).macs == 100 * SQUARE


def test_each_call_counts_with_its_own_shapes(cost):
    square = tf.function(lambda y: y @ y, input_signature=[tf.TensorSpec([None, None])])
    assert cost(lambda: [square(x(4, 4)), square(square(x(3, 3)))]).macs == SQUARE + 2 * 27


def test_a_result_that_nobody_reads_is_not_counted(cost):
    assert cost(lambda: tf.function(lambda y: (y + y, y @ y))(x(4, 4))[0]).macs == 0


@pytest.mark.parametrize(
    ("condition", "step", "trips"),
    [(lambda i, _: i < 7, 1, 7), (lambda i, _: i <= 8, 2, 5), (lambda i, _: i < 0, 1, 0)],
)
def test_a_counted_loop(cost, control_flow, condition, step, trips):
    estimate = cost(lambda: loop(condition, step=step))
    assert (estimate.macs, estimate.assumptions, estimate.uncounted) == (trips * SQUARE, [], [])


def test_nested_loops_multiply(cost, control_flow):
    def build():
        return loop(lambda i, _: i < 3, lambda y: loop(lambda j, _: j < 5, start=y))

    assert cost(build).macs == 15 * SQUARE


def test_a_loop_that_the_data_ends_is_an_assumption(cost, control_flow):
    def build(**options):
        return loop(lambda _, y: tf.reduce_sum(y) < 9, **options)

    guessed = cost(build)
    assert guessed.macs == unrolling.DEFAULT_TRIPS * SQUARE
    assert "the graph does not say" in guessed.assumptions[0]
    assert cost(build, trips=3).macs == 3 * SQUARE
    bounded = cost(lambda: build(maximum_iterations=6))
    assert bounded.macs == 6 * SQUARE
    assert "its limit" in bounded.assumptions[0]


def test_a_known_branch(cost, control_flow):
    def build(flag):
        y, known = x(4, 4), tf.compat.v1.placeholder_with_default(flag, ())
        return tf.cond(known, lambda: y @ y @ y, lambda: y @ y)

    assert [cost(lambda flag=flag: build(flag)).macs for flag in (True, False)] == [128, 64]


def test_an_unknown_branch_is_the_expensive_one(cost):
    def build():
        y = x(4, 4)
        return tf.cond(x(dtype=tf.bool), lambda: y + y, lambda: y @ y)

    estimate = cost(build)
    assert estimate.macs == SQUARE
    assert "most expensive branch" in estimate.assumptions[0]


def test_calls_that_expand_without_bound_are_refused(cost, monkeypatch):
    monkeypatch.setattr(unrolling, "MAX_INLINED_NODES", 20)
    inner = tf.function(lambda y: y + y)
    with pytest.raises(InputError, match="too many to count"):
        cost(lambda: [inner(x(4)) for _ in range(8)])


def test_a_size_that_a_known_branch_chooses(cost):
    def build():
        y = x(4, 4)
        rows = tf.cond(tf.raw_ops.Shape(input=y)[0] > 3, lambda: 6, lambda: 2)
        return tf.fill([rows, 4], x()) @ y

    estimate = cost(build)
    assert (estimate.macs, estimate.uncounted) == (6 * 16, [])
