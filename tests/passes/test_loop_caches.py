import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from tests.loops import loop_ops, repeat
from tests.support import decline_reasons, rewrite, save_model, weights

WIDTH = 4


def by_matmul(query, keys, values):
    return tf.nn.softmax(tf.matmul(query, keys, transpose_b=True)) @ values


def by_einsum(query, keys, values):
    scores = tf.nn.softmax(tf.einsum("bqd,bkd->bqk", query, keys))
    return tf.einsum("bqk,bkd->bqd", scores, values)


def decoder(path, attend, stacked, length=9):
    """Updates its caches as Hugging Face's generation loop does. GPT-2 stacks the two."""
    kernel = tf.Variable(weights(WIDTH, 3 * WIDTH))

    def step(i, state):
        token, caches = state
        query, *entries = tf.split(token @ kernel, 3, axis=-1)
        pairs = zip(tf.unstack(caches) if stacked else caches, entries, strict=True)
        longer = [tf.concat(pair, -2) for pair in pairs]

        def written(cache):
            place = tf.one_hot(cache.shape.rank - 2, cache.shape.rank, dtype=tf.int32) * i
            return xla.dynamic_update_slice(cache[..., :-1, :], cache[..., -1:, :], place)

        caches = written(tf.stack(longer)) if stacked else [written(cache) for cache in longer]
        return tf.tanh(attend(query, *longer)), caches

    def model(token, past):
        token, caches = repeat(3, step, (token, past if stacked else tf.unstack(past)))
        return token, tf.stack(caches)

    return save_model(path, model, [None, 1, WIDTH], [2, None, length, WIDTH], kernel=kernel)


def feeds(length=9):
    return {"token": weights(3, 1, WIDTH), "past": weights(2, 3, length, WIDTH)}


@pytest.mark.parametrize(
    ("attend", "stacked", "before"),
    [
        (by_matmul, True, "simplify"),
        (by_einsum, False, "simplify"),
        (by_matmul, False, "hoist-slices"),
    ],
)
def test_no_step_copies_a_cache(tmp_path, attend, stacked, before):
    path = decoder(tmp_path / "m", attend, stacked)
    ops = loop_ops(rewrite(path, "simplify", before, "loop-caches", inputs=feeds()).model)
    assert (ops["StridedSlice"], ops["Unpack"], ops["XlaDynamicUpdateSlice"]) == (0, 0, 2)
    assert ops["ConcatV2"] == 1  # The scores.


def test_short_cache_keeps_its_single_product(tmp_path):
    path = decoder(tmp_path / "m", by_matmul, stacked=False, length=3)
    result = rewrite(path, "simplify", "loop-caches", inputs=feeds(3))
    assert "the cache is short" in decline_reasons(result)
