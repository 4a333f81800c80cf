"""Results run in workers, with oneDNN on and off."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf

import graphopt
from graphopt.measure.verification import host_pairs
from tests.support import save_model, weights

PADDINGS = [[0, 0], [0, 1], [0, 1], [0, 0]]


def convolve(x, padding):
    y = tf.nn.depthwise_conv2d(x, weights(3, 3, 4, 1), [1, 2, 2, 1], padding)
    return tf.nn.relu6(tf.nn.bias_add(y, weights(4)))


@pytest.fixture
def sound_and_aborting(graphs):
    """oneDNN's fusion of the second form aborts the process."""
    return graphs(
        lambda x: convolve(x, "SAME"), lambda x: convolve(x, PADDINGS), shape=(1, 8, 8, 4)
    )


def test_an_abort_under_onednn_is_a_failed_check(sound_and_aborting):
    (failure,) = graphopt.verify(*sound_and_aborting).failures
    assert "the result does not (oneDNN on). The process crashed (SIGABRT)" in failure


def test_an_original_that_aborts_is_compared_under_the_other_setting(sound_and_aborting):
    sound, aborting = sound_and_aborting
    result = graphopt.verify(aborting, sound)
    assert result.ok
    assert {comparison.onednn for comparison in result.comparisons} == {False, True}


def test_each_loader_and_each_setting_is_used(tmp_path):
    path = save_model(tmp_path / "model", tf.sin, [3])
    comparisons = graphopt.verify(path, path).comparisons
    assert {comparison.runtime for comparison in comparisons} == {"tf2", "session"}
    assert {comparison.onednn for comparison in comparisons} == {False, True}


def test_a_python_callback_runs_in_the_process_that_has_it(tmp_path):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [2], "x")
        tf.numpy_function(lambda array: array + 1, [x], tf.float32, name="y")
    path = tmp_path / "graph.pb"
    path.write_bytes(graph.as_graph_def().SerializeToString())
    result = graphopt.verify(path, path, outputs="y", allow_side_effects=True)
    assert result.ok
    assert "PyFunc runs only here" in result.unchecked[-1]


def test_workers_serve_the_next_check_too():
    def borrow():
        with host_pairs.borrowed() as hosts:
            return hosts

    with host_pairs.borrowed() as first, ThreadPoolExecutor(1) as pool:
        assert borrow() is first
        second = pool.submit(borrow).result()
        assert second is not first
    with host_pairs.borrowed() as third:
        assert third in (first, second)
