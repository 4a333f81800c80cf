"""A compiled model answers and rejects as its original does, away from ordinary inputs too."""

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from tests.compiled import compiled_ops
from tests.loops import assert_same_gradients, repeat
from tests.support import decline_reasons, placeholder, run, save_graph, save_model, weights

MODES = pytest.mark.parametrize("options", ["", ":whole=true"])
KERNEL = weights(4, 4)
IDS = tf.TensorSpec([None], tf.int32)


def layer(x):
    return tf.tanh(x @ KERNEL) * 2


def answers(path, calls):
    loaded = tf.saved_model.load(str(path))
    for call in calls:
        try:
            yield loaded.serve(*call).numpy()
        except tf.errors.OpError:
            yield None


def compiled(folder, model, specs, calls, options="", rejected=0):
    """The result, once it has treated each call as the original does."""
    path = save_model(folder / "m", model, *specs)
    result = graphopt.rewrite(path, f"jit-cluster{options}", verify=False)
    expected = list(answers(path, calls))
    assert sum(want is None for want in expected) == rejected
    for want, got in zip(expected, answers(result.save(folder / "out"), calls), strict=True):
        assert (got is None) == (want is None)
        if want is not None:
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)
    again = graphopt.rewrite(result.model, f"jit-cluster{options}", verify=False)
    assert again.passes[0].applied_sites == []
    return result


def caveats(result):
    return {caveat.kind: caveat.text for caveat in result.passes[0].caveats}


@pytest.mark.parametrize(
    "tail",
    [
        lambda h, keep: tf.reduce_sum(tf.boolean_mask(h, keep)[-2:], 0),
        lambda h, keep: tf.reverse(tf.gather(h, tf.where(keep)[:, 0]), [0])[0],
        lambda h, keep: tf.reduce_mean(h[: tf.reduce_sum(tf.cast(keep, tf.int32))], 0),
    ],
)
def test_whole_goes_around_a_shape_that_follows_the_data(tmp_path, tail):
    calls = [(weights(5, 4), np.arange(5) < count) for count in (5, 3, 1)]
    specs = [[None, 4], tf.TensorSpec([None], tf.bool)]
    result = compiled(tmp_path, lambda x, m: tail(layer(x), m), specs, calls, ":whole=true")
    assert "Tanh" in compiled_ops(result.model)
    assert any("compiled in parts" in note for note in result.passes[0].notes)


def length(x):
    return tf.shape(x)[1]


def last_change(x):
    return tf.cond(length(x) > 1, lambda: layer(x[:, -1] - x[:, -2]), lambda: layer(x[:, 0]))


def paired(x):
    def pairs():
        return layer(tf.reduce_mean(tf.reshape(x, [2, length(x) // 2, 2, 4]), [1, 2]))

    return tf.switch_case(length(x) % 2, [pairs, lambda: layer(x[:, 0])])


def short_enough(x):
    def placed():
        return layer(tf.reduce_sum(x + tf.constant(weights(4, 4))[: length(x)], 1))

    return tf.cond(length(x) <= 4, placed, lambda: layer(x[:, 0]))


def later_steps(x):
    return repeat(length(x) - 2, lambda _, h: layer(h + x[:, 2]), layer(x[:, 0]))


def while_positive(x):
    def goes_on(i, h):
        return (i < 3) & (tf.reduce_sum(tf.abs(x[:, 1:])) > 0)

    return tf.while_loop(goes_on, lambda i, h: (i + 1, layer(h + x[:, 1])), (0, x[:, 0]))[1]


@MODES
@pytest.mark.parametrize(
    "model",
    [
        last_change,
        paired,
        short_enough,
        later_steps,
        while_positive,
        lambda x: layer(tf.function(last_change, autograph=False)(x)),
        lambda x: repeat(2, lambda _, h: layer(h + last_change(x)), x[:, 0]),
        lambda x: repeat(2, lambda _, h: layer(h + later_steps(x)), x[:, 0]),
    ],
)
def test_a_body_that_guards_a_size_is_not_compiled_for_the_wrong_one(tmp_path, model, options):
    calls = [(weights(2, steps, 4),) for steps in (1, 4, 5)]
    result = compiled(tmp_path, model, [[2, None, 4]], calls, options)
    assert "Tanh" in compiled_ops(result.model)


def test_a_loop_over_a_sequence_is_compiled_whole_and_takes_an_empty_one(tmp_path):
    def model(x):
        return repeat(length(x), lambda i, h: layer(h + x[:, i]), tf.ones([2, 4]))

    calls = [(weights(2, steps, 4),) for steps in (0, 3)]
    result = compiled(tmp_path, model, [[2, None, 4]], calls)
    assert "StatelessWhile" in compiled_ops(result.model)
    (answer,) = run(result.model, x=calls[0][0]).values()
    np.testing.assert_array_equal(answer, np.ones([2, 4]))


def pooled(x):
    return tf.nn.max_pool2d(x[None, :, :, None], 2, 1, "SAME")


@MODES
@pytest.mark.parametrize(
    "ordering",
    [
        lambda x: tf.raw_ops.Bucketize(input=x, boundaries=[-1.0, 0.0, 1.0]),
        lambda x: tf.reduce_max(x, 1),
        lambda x: tf.minimum(x[::-1], x),
        lambda x: tf.argmin(x, 1),
        lambda x: tf.argsort(x),
        lambda x: tf.cast(x * 1e10, tf.int32),
        lambda x: tf.math.unsorted_segment_max(x, [0, 0, 1], 2),
        lambda x: repeat(2, lambda _, h: tf.maximum(h, x[1]) + 1, tf.zeros([4])),
        lambda x: tf.function(tf.argmax)(tf.scan(tf.add, x)),
        lambda x: tf.clip_by_value(tf.nn.relu(x), 0.5, 1.0),
        lambda x: tf.maximum(KERNEL[0], x),
        lambda x: tf.minimum(KERNEL[:3], x),
        lambda x: tf.raw_ops.ClipByValue(
            t=x, clip_value_min=KERNEL[:3], clip_value_max=KERNEL[:3] + 1
        ),
        tf.nn.relu6,
        tf.nn.softmax,
        pooled,
        lambda x: tf.nn.lrn(x[None, None], 1),
    ],
)
def test_missing_values_get_tensorflows_answer(tmp_path, ordering, options):
    def model(x):
        return tf.cast(ordering(x * 2 + 1), tf.float32) / 2

    x = weights(3, 4)
    x[0, 0], x[1, 2], x[2] = np.inf, np.nan, np.nan
    result = compiled(tmp_path, model, [[3, 4]], [(x,)], options)
    assert "Mul" in compiled_ops(result.model)


def test_a_ratio_of_counts_can_be_missing(tmp_path):
    def model(clicks, views):
        rate = tf.cast(clicks, tf.float32) / tf.cast(views, tf.float32)
        return tf.raw_ops.Bucketize(input=rate, boundaries=[0.1, 0.5]) * 2

    result = compiled(tmp_path, model, [IDS, IDS], [([0, 1], [0, 4])])
    assert "RealDiv" in compiled_ops(result.model)


def test_a_graphs_placeholder_can_be_missing(tmp_path):
    path = save_graph(tmp_path / "g.pb", lambda: tf.reduce_max(placeholder(2) * 2 + 1, name="y"))
    result = graphopt.rewrite(path, "jit-cluster", verify=False)
    assert np.isnan(run(result.model, x=np.float32([np.nan, 1]))["y"])
    assert "tf.gradients" in caveats(result)["no-gradient"]


@MODES
@pytest.mark.parametrize("order", [1, -1], ids=["fused first", "compiled first"])
def test_a_session_runs_a_compiled_layer_norm_that_onednn_would_fuse(tmp_path, options, order):
    def build():
        x = placeholder(3, 4) @ KERNEL
        centred = x - tf.reduce_mean(x, -1, keepdims=True)
        spread = tf.reduce_mean(tf.square(centred), -1, keepdims=True) + 1e-3
        tf.add(centred * tf.math.rsqrt(spread) * KERNEL[0], KERNEL[1])

    path = save_graph(tmp_path / "g.pb", build)
    passes = ["simplify", *["fuse-layer-norm", f"jit-cluster{options}"][::order]]
    result = graphopt.rewrite(path, passes)
    assert "SquaredDifference" in compiled_ops(result.model)
    assert {comparison.onednn for comparison in result.verification.comparisons} == {True, False}


@MODES
@pytest.mark.parametrize("width", [6, 7, 80])
def test_a_norm_of_a_padded_row_is_zero(tmp_path, width, options):
    def model(x):
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        return tf.gather((x - mean) * tf.math.rsqrt(variance + 1e-12), [3, 1], axis=1)

    x = weights(3, width)
    x[1:] = [[-80], [-100]]
    result = compiled(tmp_path, model, [[3, width]], [(x,)], options)
    assert "Rsqrt" in compiled_ops(result.model)


def test_a_cast_to_bytes_wraps_around(tmp_path):
    def model(x):
        return tf.cast(layer(x) * 300, tf.uint8)

    result = compiled(tmp_path, model, [[3, 4]], [(weights(3, 4),)])
    assert "XLA saturates a cast that TensorFlow wraps around" in decline_reasons(result)


@MODES
def test_a_generation_loop_stays_whole(tmp_path, options):
    def model(prompt, temperature):
        def step(i, token, state):
            state = layer(state + tf.gather(KERNEL, token))
            return i + 1, tf.argmax(state / temperature, 1, tf.int32), state

        def goes_on(i, token, _):
            return (i < 5) & tf.reduce_any(token != 0)

        return tf.while_loop(goes_on, step, (0, prompt, tf.gather(KERNEL, prompt)))[1]

    result = compiled(tmp_path, model, [IDS, []], [([1, 2, 3], 0.5)], options)
    assert compiled_ops(result.model) >= {"StatelessWhile", "ArgMax"}


@MODES
@pytest.mark.parametrize(
    "sized",
    [
        lambda x: tf.slice(x, [1, 0], [2, 4]),
        lambda x: tf.nn.avg_pool2d(x[None, :, :, None], 3, 1, "VALID"),
        lambda x: tf.matmul(tf.transpose(x)[None], weights(1, 3, 2)),
        lambda x: tf.einsum("ab,ac->bc", x, weights(3, 2)),
        lambda x: tf.broadcast_to(tf.concat([x, x[:1]], 0), [4, 4]),
        lambda x: tf.gather(weights(3, 2), tf.range(6 - tf.shape(x)[0])) * x[0, 0],
    ],
)
def test_a_size_that_the_original_rejects_is_rejected(tmp_path, sized, options):
    calls = [(weights(rows, 4),) for rows in (3, 1)]
    compiled(
        tmp_path, lambda x: layer(x[:1])[0, 0] * sized(layer(x)), [[None, 4]], calls, options, 1
    )


@MODES
def test_an_unchecked_id_is_a_caveat(tmp_path, options):
    result = compiled(tmp_path, lambda i: layer(tf.gather(KERNEL, i)), [IDS], [([3, 0],)], options)
    assert "bounds checks of GatherV2" in caveats(result)["skipped-checks"]


def test_a_skipped_assertion_is_a_caveat(tmp_path):
    def model(x):
        return layer(tf.debugging.check_numerics(x, "x"))

    calls = [(weights(3, 4),)]
    whole = compiled(tmp_path / "whole", model, [[3, 4]], calls, ":whole=true")
    assert "assertions" in caveats(whole)["skipped-checks"]
    assert caveats(compiled(tmp_path / "parts", model, [[3, 4]], calls)) == {}


@pytest.mark.parametrize(
    "middle",
    [
        lambda h: tf.cond(h[0, 0] > 0, lambda: layer(h) * h, lambda: layer(-h)),
        lambda h: tf.TensorArray(tf.float32, 3).unstack(h[:, None]).read(1),
    ],
)
def test_branches_and_lists_still_train(tmp_path, middle):
    w = tf.Variable(KERNEL)
    path = save_model(tmp_path / "m", lambda x: layer(middle(tf.sin(x @ w))), [3, 4], w=w)
    result = graphopt.rewrite(path, "jit-cluster", verify=False)
    assert caveats(result) == {}
    assert_same_gradients(path, result.save(tmp_path / "out"), x=weights(3, 4))
    assert "no-gradient" in caveats(graphopt.rewrite(path, "jit-cluster:whole=true", verify=False))
