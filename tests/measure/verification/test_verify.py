import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import graphopt
from graphopt.measure.verification.compare import compare
from tests.support import save_model, weights


@given(st.integers(-20, 20))
def test_errors_are_measured_against_the_scale(exponent):
    expected = weights(50) * np.float32(10.0**exponent)
    assert compare("y", expected, expected * np.float32(1 + 2e-5)).agrees
    assert not compare("y", expected, expected * np.float32(1 + 2e-4)).agrees


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        ([1.0, 2.0], [1.0, np.nan]),
        ([1.0, np.inf], [1.0, -np.inf]),
        ([0.0, 0.0], [0.0, 1e-9]),
        ([-1e9, 0.5], [-1e9, 0.6]),
        ([100_000, 1], [100_001, 1]),
        ([1.0], [[1.0]]),
        ([1.0], [1]),
    ],
)
def test_nothing_hides_a_difference(expected, actual):
    assert compare("y", np.array(expected), np.array(expected)).agrees
    assert not compare("y", np.array(expected), np.array(actual)).agrees


def test_the_first_difference_is_found_inside_functions(tmp_path):
    def saved(name, scale):
        inner = tf.function(lambda x: tf.sin(tf.multiply(tf.tanh(x), tf.exp(x * scale), "mixed")))
        return save_model(tmp_path / name, lambda x: tf.cos(inner(tf.abs(x))), [None, 3])

    result = graphopt.verify(saved("a", 1.0), saved("b", 2.0))
    assert not result.ok
    assert result.first_difference.name.endswith("/mul/y:0")


def test_a_baked_in_batch_size_is_caught(graphs):
    result = graphopt.verify(*graphs(lambda x: x, lambda x: tf.reshape(x, [1, 4])))
    assert "The original runs, but the result does not" in result.failures[0]


def test_state_is_compared_from_a_fresh_load_and_over_two_calls(tmp_path):
    def saved(name, step):
        count = tf.Variable(0.0)
        serve = lambda x: (x + count, count.assign_add(step))[0]  # noqa: E731
        return save_model(tmp_path / name, serve, [3], count=count)

    first = saved("a", 1.0)
    assert graphopt.verify(first, saved("b", 1.0)).ok
    assert not graphopt.verify(first, saved("c", 2.0)).ok


def test_every_signature_is_compared(tmp_path):
    def saved(name, **functions):
        signatures = {k: tf.function(f, [tf.TensorSpec([3])]) for k, f in functions.items()}
        tf.saved_model.save(tf.Module(), str(tmp_path / name), signatures)
        return tmp_path / name

    same, other = (lambda x: x + 1), (lambda x: x + 2)
    first = saved("a", serving_default=same, extra=same)
    second = saved("b", serving_default=same, extra=other)
    assert not graphopt.verify(first, second).ok
    assert graphopt.verify(first, second, signature="serving_default").ok
    assert graphopt.verify(first, saved("c", serving_default=same)).failures == [
        "The second model has no signature extra."
    ]


def test_randomness_is_seeded_and_reported(graphs):
    noisy, noisier = graphs(*(lambda x, s=s: x + s * tf.random.normal([4]) for s in (1, 2)))
    result = graphopt.verify(noisy, noisy)
    assert (result.ok, "ran with fixed seeds" in result.warnings[0]) == (True, True)
    assert "comparison is impossible" in graphopt.verify(noisy, noisier).failures[0]


@pytest.mark.parametrize(
    ("function", "flaw"),
    [
        (lambda x: x * 0, "constant"),
        (lambda x: x * 0 + weights(4), "constant"),
        (lambda x: x * np.nan, "NaN or infinite"),
        (lambda x: x[:0], "empty"),
    ],
)
def test_outputs_that_prove_nothing_bring_a_warning(graphs, function, flaw):
    (warning,) = graphopt.verify(*graphs(function, function)).warnings
    assert f"The output y is {flaw}" in warning


def test_a_file_is_written_only_with_permission(graphs, tmp_path):
    def writes(x):
        with tf.control_dependencies([tf.io.write_file(str(tmp_path / "written"), "text")]):
            return x + 1

    (path,) = graphs(writes)
    with pytest.raises(graphopt.InputError, match=r"WriteFile.*--allow-side-effects"):
        graphopt.rewrite(path, "simplify")
    graphopt.rewrite(path, "simplify", verify=False)
    assert not (tmp_path / "written").exists()
    assert graphopt.rewrite(path, "simplify", allow_side_effects=True).verification.ok
    assert (tmp_path / "written").read_text() == "text"


def test_a_python_callback_inside_a_loop_is_not_run(graphs):
    calls = []

    def looping(x):
        def turn(i, value):
            return i + 1, value + tf.reshape(tf.numpy_function(calls.append, [i], tf.float32), [])

        return tf.while_loop(lambda i, _: i < 2, turn, (0, x))[1]

    with pytest.raises(graphopt.InputError, match="calls Python"):
        graphopt.verify(*graphs(looping, looping))
    assert not calls


def test_a_missing_kernel_makes_the_comparison_impossible(graphs):
    (path,) = graphs(lambda x: tf.raw_ops.Bucketize(input=x, boundaries=[0.0]))
    graph_def = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    graph_def.node[1].attr["_kernel"].s = b"absent"
    path.write_bytes(graph_def.SerializeToString())
    with pytest.raises(
        graphopt.InputError, match=r"nothing can be compared.*OpKernel.*--no-verify"
    ):
        graphopt.rewrite(path)


def parsed(serialised):
    spec = {"size": tf.io.FixedLenFeature([2], tf.float32), "tag": tf.io.VarLenFeature(tf.string)}
    return tf.io.parse_example(serialised, spec)["size"]


@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [
        (parsed, [None], tf.string),
        (lambda x: tf.audio.decode_wav(x).audio, [], tf.string),
        (tf.io.decode_png, [], tf.string),
        (lambda x: tf.gather(weights(50, 2), x), [None, None], tf.int64),
        (lambda x: tf.nn.conv2d(x, weights(3, 3, 5, 2), 1, "VALID"), [None] * 4, tf.float32),
    ],
    ids=["example", "audio", "image", "tokens", "channels"],
)
def test_generated_inputs_suit_their_readers(graphs, function, shape, dtype):
    result = graphopt.verify(*graphs(function, function, shape=shape, dtype=dtype))
    assert (result.ok, result.warnings) == (True, [])
