import pytest
import tensorflow as tf

import graphopt
from graphopt.analysis.facts import Facts
from graphopt.analysis.failures import cannot_fail
from graphopt.analysis.loops import Loop
from tests.support import placeholder, save_graph


def main_scope(tmp_path, build):
    program = graphopt.load(save_graph(tmp_path / "g.pb", build)).program
    return Facts(program).scope(program.main)


@pytest.mark.parametrize(
    ("condition", "start", "step", "trips", "max_trips", "stops_on_data"),
    [
        (lambda i, h: i < 10, 1, 3, 3, 3, False),
        (lambda i, h: tf.greater_equal(10, i), 1, 3, 4, 4, False),
        (lambda i, h: i < 0, 5, 1, 0, 0, False),
        (lambda i, h: (i < 7) & (h < 100), 0, 1, None, 7, True),
        (lambda i, h: i > 0, 5, -1, None, None, False),
    ],
)
def test_trip_counts(tmp_path, condition, start, step, trips, max_trips, stops_on_data):
    def build():
        factor = placeholder(name="factor")
        tf.while_loop(condition, lambda i, h: (i + step, h * factor), (start, placeholder()))

    scope = main_scope(tmp_path, build)
    (loop,) = filter(None, (Loop.at(scope, node) for node in scope.graph))
    assert (loop.trips, loop.max_trips, loop.stops_on_data) == (trips, max_trips, stops_on_data)
    assert (loop.counters, loop.invariants) == ({0: 1, 2: step}, {1, 4})


@pytest.mark.parametrize(
    ("compute", "is_safe"),
    [
        (lambda x, k: x[:, k:], True),
        (lambda x, k: x[:, -4], True),
        (lambda x, k: x[:, k], False),
        (lambda x, k: x[0], False),
        (lambda x, k: tf.slice(x, [0, 1], [-1, 3]), True),
        (lambda x, k: tf.slice(x, [1, 0], [-1, 3]), False),
        (lambda x, k: tf.gather(x, [0, 3], axis=1), True),
        (lambda x, k: tf.gather(x, k, axis=1), False),
        (lambda x, k: tf.reshape(x, [-1, 2]), True),
        (lambda x, k: tf.reshape(x, [-1, 8]), False),
        (lambda x, k: x + tf.exp(x), True),
        (lambda x, k: x + tf.ones([3, 4]), False),
        (lambda x, k: x @ tf.ones([4, 2]), True),
        (lambda x, k: tf.ones([2, 3]) @ x, False),
        (lambda x, k: k // 2, True),
        (lambda x, k: 2 // k, False),
        (lambda x, k: tf.split(x, 2, 1)[0], True),
        (lambda x, k: tf.split(x, 2, 0)[0], False),
    ],
)
def test_what_cannot_fail(tmp_path, compute, is_safe):
    def build():
        tf.identity(compute(placeholder(None, 4), placeholder(name="k", dtype=tf.int32)), "y")

    scope = main_scope(tmp_path, build)
    assert cannot_fail(scope, scope.graph["y"].inputs[0].node) == is_safe
