import pytest
import tensorflow as tf

import graphopt
from graphopt import InputError
from tests.support import placeholder, save_graph, weights


def scaled(path, factor, name="y"):
    return save_graph(path, lambda: tf.multiply(placeholder(3), factor, name))


def test_a_mismatch_is_a_result_and_the_tolerance_decides(tmp_path):
    first, second = scaled(tmp_path / "a.pb", 1.0), graphopt.load(scaled(tmp_path / "b.pb", 1.01))
    strict = graphopt.verify(first, second, inputs={"x": weights(3)})
    assert not strict.ok
    assert strict.max_error == pytest.approx(0.01, rel=0.02)
    assert graphopt.verify(first, second, inputs={"x": weights(3)}, tolerance=0.02).ok


def test_a_candidate_without_the_output_fails(tmp_path):
    found = graphopt.verify(scaled(tmp_path / "a.pb", 2.0), scaled(tmp_path / "b.pb", 2.0, "z"))
    assert not found.ok
    assert found.failures


def test_bench_needs_a_model():
    with pytest.raises(InputError, match="nothing to time"):
        graphopt.bench()
