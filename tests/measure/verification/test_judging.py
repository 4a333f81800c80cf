"""Each output is judged at a scale that suits it, and rounding raises no alarm."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import graphopt
from graphopt.measure.verification.compare import Yardstick, compare
from graphopt.measure.verification.judging import Judge
from tests.support import save_model, weights

FINE = Yardstick(by_element=True)
FOLDING = ["simplify", "fold-affine"]


def softmax(logits):
    return tf.nn.softmax(np.float32(logits)).numpy()


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        ([1800, 950, 0.61], [1800, 950, 0.62]),
        ([0.3, -0.8, -1e4], [0.31, -0.8, -1e4]),
        ([0.3, -0.8, *[-1e4] * 50], [0.31, -0.8, *[-1e4] * 50]),
        (softmax([25, 1, 0]), softmax([25, 1.1, 0])),
        ([0.9, 2e-5, 1e-5], [0.9, 3e-5, 1e-5]),
    ],
    ids=["boxes and scores", "masked logit", "mostly masked", "softmax", "sigmoid"],
)
def test_small_elements_beside_large_ones_have_their_own_scale(expected, actual):
    expected, actual = np.float32(expected), np.float32(actual)
    assert compare("y", expected, actual).agrees
    assert not compare("y", expected, actual, FINE).agrees
    assert compare("y", expected, expected * np.float32(1 + 5e-5), FINE).agrees


@given(st.integers(0, 1000), st.sampled_from([20, 1000, 50_000]))
def test_sums_that_come_near_zero_do_not(seed, size):
    expected = weights(size, seed=seed)
    assert compare("y", expected, expected + 5e-6 * weights(size, seed=seed + 1), FINE).agrees


def test_a_failure_names_the_limit_the_tensor_and_the_next_step(graphs, cli):
    def detect(gain):
        return lambda x: tf.concat([tf.tanh(x) * 1920, tf.sigmoid(x * gain, "score")], 1)

    code, out, _ = cli("verify", *graphs(detect(1.0), detect(1.05)))
    assert code == 1
    assert "the limit is 0.0001" in out
    assert "The first tensor that differs is mul_1" in out
    assert "--tolerance" in out


def test_half_precision_loosens_only_the_outputs_that_it_reaches(tmp_path):
    def saved(name, rough=1.0, exact=1.0):
        @tf.function
        def both(x):
            half = tf.cast(x, tf.float16) @ weights(4, 4).astype(np.float16)
            return {"rough": tf.cast(half, tf.float32) * rough, "exact": x @ weights(4, 4) * exact}

        return save_model(tmp_path / name, lambda x: both(x), [None, 4])

    first = saved("a")
    assert graphopt.verify(first, saved("b", rough=1.003)).ok
    (failure, *_) = graphopt.verify(first, saved("c", exact=1.003)).failures
    assert failure.startswith("Output exact")


def brightened(x, rounding=tf.identity, is_folded=False):
    x, kernel = tf.cast(x, tf.float32), weights(3, 3, 3, 4) / 3
    if is_folded:
        image = tf.nn.conv2d(x, kernel * (80 / 255), 1, "SAME")
    else:
        image = 80 * tf.nn.conv2d(x / 255, kernel, 1, "SAME")
    return tf.cast(rounding(tf.clip_by_value(image + 128, 0, 255)), tf.uint8)


@pytest.mark.parametrize("dtype", [tf.float32, tf.uint8])
def test_pixels_may_tip_over_a_level_but_not_be_rounded_otherwise(graphs, dtype):
    forms = partial(brightened, is_folded=True), partial(brightened, rounding=tf.round)
    path, folded, wrong = graphs(brightened, *forms, shape=(1, 512, 512, 3), dtype=dtype)
    image = np.random.default_rng(0).uniform(0, 255, (1, 512, 512, 3))
    inputs = {"x": image.astype(dtype.as_numpy_dtype)}
    verification = graphopt.verify(path, folded, inputs=inputs)
    assert verification.ok
    assert 0 < verification.max_error < 1e-3
    assert "rounding-sized noise" in verification.warnings[0]
    assert not graphopt.verify(path, wrong, inputs=inputs).ok
    assert graphopt.verify(path, wrong, inputs=inputs, tolerance=0.01).ok


@pytest.mark.parametrize("takes_tokens", [False, True])
def test_a_logit_at_the_decision_boundary_is_judged_by_the_models_own_noise(graphs, takes_tokens):
    table, kernel, gain, last = weights(5, 32), weights(32, 32), weights(32), weights(32, 1)
    bias = 1e-5 - np.maximum(table[3] @ kernel * gain, 0) @ last

    def classify(shift):
        embed = (lambda x: tf.gather(table, x[:, 0])) if takes_tokens else tf.identity
        return lambda x: tf.nn.relu(embed(x) @ kernel * gain) @ last + (bias + shift)

    spec = {"shape": (1, 1), "dtype": tf.int32} if takes_tokens else {"shape": (1, 32)}
    path, near, wrong = graphs(*map(classify, (0, 2e-5, 5e-2)), **spec)
    inputs = {"x": [[3]] if takes_tokens else table[3:4]}
    assert graphopt.rewrite(path, FOLDING, inputs=inputs).verification.ok
    close = graphopt.verify(path, near, inputs=inputs)
    assert (close.ok, close.max_error > 0.1) == (True, True)
    assert not graphopt.verify(path, wrong, inputs=inputs).ok


def test_noise_does_not_excuse_an_output_that_is_wrong_all_over(graphs):
    def centred(gain):
        return lambda x: (x - 1000.0) * gain

    inputs = {"x": 1000 + weights(64, 4) / 500}
    assert not graphopt.verify(*graphs(centred(500.0), centred(700.0)), inputs=inputs).ok


@pytest.mark.parametrize(
    ("order", "agrees", "detail"),
    [
        ([0, 2, 1, 3], True, "equal score in another order"),
        ([3, 1, 2, 0], False, "only their order differs"),
    ],
)
def test_ranked_rows_may_change_places_within_a_tie(order, agrees, detail):
    ranked = {"boxes": weights(2, 4, 4), "scores": np.float32([[0.9, 0.5, 0.5, 0.1]] * 2)}
    judge = Judge(ranked, lambda _: FINE, is_ranked=bool)
    boxes, _ = judge({name: array[:, order] for name, array in ranked.items()})
    assert (boxes.agrees, detail in boxes.detail) == (agrees, True)


def test_boxes_may_not_leave_their_scores():
    ranked = {"boxes": weights(1, 4, 4), "scores": np.float32([[0.9, 0.5, 0.5, 0.1]])}
    boxes, _ = Judge(ranked, lambda _: FINE, is_ranked=bool)(
        {**ranked, "boxes": ranked["boxes"][:, [1, 0, 2, 3]]}
    )
    assert (boxes.agrees, boxes.detail) == (False, "")


def test_only_rows_that_were_sorted_may_change_places(graphs):
    def beside_levels(function):
        return lambda x: {"rows": function(x), "levels": tf.constant([0.0, 0, 1, 1])}

    def ranked(order):
        def pick(x):
            scores, places = tf.math.top_k(tf.constant([1.0, 1, 0, 0]) + 0 * x[:, 0], 4)
            return {"rows": tf.gather(x, tf.gather(places, order)), "scores": scores}

        return pick

    swapped = [1, 0, 2, 3]
    plain = map(beside_levels, (tf.identity, lambda x: tf.gather(x, swapped)))
    assert not graphopt.verify(*graphs(*plain, shape=(4, 3))).ok
    result = graphopt.verify(*graphs(ranked([0, 1, 2, 3]), ranked(swapped), shape=(4, 3)))
    assert "The output rows lists rows of equal score in another order." in result.warnings
    assert result.ok
