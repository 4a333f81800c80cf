"""Each pass that is labelled trainable leaves a model whose gradients are the original's."""

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from graphopt.targets.tensorflow.training import with_gradients
from tests.loops import repeat
from tests.support import save_model, weights

IMAGES, TOKENS = (2, 8, 8, 4), (2, 5, 4)


def conv(x, w, *shape, strides=1, padding="SAME", seed=0, **options):
    return tf.nn.conv2d(x, w(*shape, seed=seed), strides, padding, **options)


def depthwise(x, w, stride=1, padding="SAME"):
    return tf.nn.depthwise_conv2d(x, w(3, 3, 4, 1), [1, stride, stride, 1], padding)


def compiled(function, x):
    return tf.function(function, jit_compile=True, autograph=False)(x)


def grouped(x, w, depth, **options):
    return compiled(lambda x: conv(x, w, 3, 3, depth, 8, **options), x)


def fan(pieces, w, **options):
    layers = (conv(x, w, 3, 3, x.shape[-1], 2, seed=i, **options) for i, x in enumerate(pieces))
    return tf.concat([tf.nn.bias_add(x, w(2, seed=i)) for i, x in enumerate(layers)], 3)


def padded(x):
    return tf.pad(x, [[0, 0], [2, 0], [1, 0], [0, 0]])


def strided_block(x, w, first):
    return conv(tf.nn.relu(first(x) + x), w, 1, 1, 4, 3, strides=2)


def dense(x, w, seed=0):
    return tf.tanh(tf.tensordot(x, w(4, 4, seed=seed), 1) + w(4, seed=seed))


def nested_swish(x, w):
    inner = tf.function(lambda x: tf.nn.silu(x * w(4)), autograph=False)
    return tf.function(lambda x: inner(inner(x) + 1), autograph=False)(x)


def norm(x, w):
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, [2], keepdims=True), w(4), w(1, 4), 0.1)


def recurrent(x, w):
    step = lambda i, h: tf.tanh(x[:, i] @ w(4, 4) + h @ w(8, 4)[:4])  # noqa: E731
    return repeat(5, step, tf.zeros([2, 4]))


def collected(x, w):
    step = lambda i, items: items.write(i, tf.tanh(x[:, i] @ w(4, 4)))  # noqa: E731
    return repeat(5, step, tf.TensorArray(tf.float32, 5, element_shape=[2, 4])).stack()


def tied(x, w):
    return tf.matmul(x + tf.gather(w(9, 4), [1, 3, 3, 0, 8]), w(9, 4), transpose_b=True)


def channels_first(x, w):
    def layers(x):
        x = conv(x, w, 3, 3, 8, 2, data_format="NCHW")
        return tf.nn.max_pool2d(x, 2, 2, "SAME", data_format="NCHW")

    return compiled(layers, x)


def cached(x, w):
    def step(i, state):
        token, cache = state
        longer = tf.concat([cache, token @ w(4, 4)], 1)
        scores = tf.nn.softmax(tf.matmul(token, longer, transpose_b=True))
        return tf.tanh(scores @ longer), longer[:, :-1] + longer[:, -1:] / 4

    return repeat(3, step, (x[:, :1], x))[0]


UNEVEN = [[0, 0], [2, 0], [0, 1], [0, 0]]
CASES = [
    ("merge-convs", IMAGES, lambda x, w: fan([x, x], w) + fan(tf.split(x, 2, 3), w)),
    ("merge-convs", IMAGES, lambda x, w: fan(tf.split(x, 4, 3), w, strides=2)),
    ("merge-convs", IMAGES, lambda x, w: fan(tf.split(x, 4, 3), w, padding=UNEVEN)),
    ("depthwise", IMAGES, lambda x, w: grouped(x, w, 1, strides=2)),
    ("depthwise", IMAGES, lambda x, w: grouped(x, w, 1, dilations=2)),
    ("depthwise", IMAGES, lambda x, w: grouped(x, w, 1, padding=UNEVEN)),
    ("split-groups", IMAGES, lambda x, w: grouped(x, w, 2)),
    ("no-xla", IMAGES, lambda x, w: grouped(x, w, 2)),
    ("no-xla", IMAGES, channels_first),
    ("channels-last", IMAGES, channels_first),
    ("fold-pad", IMAGES, lambda x, w: conv(padded(x), w, 3, 3, 4, 2, padding="VALID")),
    ("fold-pad", IMAGES, lambda x, w: conv(padded(x), w, 1, 1, 4, 2, strides=2, padding="VALID")),
    (
        "fold-pad:pooling=true",
        IMAGES,
        lambda x, w: tf.nn.max_pool2d(padded(tf.nn.relu(x * w(4))), 3, 2, "VALID"),
    ),
    ("hoist-strides", IMAGES, lambda x, w: strided_block(x, w, lambda x: conv(x, w, 3, 3, 4, 4))),
    ("conv-to-matmul", IMAGES, lambda x, w: conv(x, w, 2, 2, 4, 3, strides=2)),
    ("conv-to-matmul", IMAGES, lambda x, w: conv(x, w, 1, 1, 4, 3, strides=2)),
    ("conv-to-matmul", IMAGES, lambda x, w: conv(x, w, 3, 3, 4, 16, strides=2)),
    ("unroll-depthwise", IMAGES, lambda x, w: depthwise(x, w, 2)),
    ("simplify", TOKENS, lambda x, w: tf.nn.silu(dense(x, w)) + tf.stop_gradient(dense(x, w))),
    ("simplify", TOKENS, nested_swish),
    ("fix-shapes:x=2,5,4", TOKENS, nested_swish),
    ("depthwise", IMAGES, lambda x, w: tf.nn.silu(grouped(tf.nn.silu(x), w, 1))),
    ("flatten-dense", TOKENS, lambda x, w: dense(tf.einsum("btc,cd->btd", x, w(4, 4)), w) + x),
    ("narrow-tokens", TOKENS, lambda x, w: dense(dense(x, w) + x, w, seed=1)[:, -1]),
    ("activations", TOKENS, lambda x, w: tf.nn.gelu(tf.nn.gelu(x * w(4)), approximate=True)),
    ("layer-norm", TOKENS, norm),
    ("erfc-to-erf", TOKENS, lambda x, w: tf.math.erfc(x * w(4))),
    ("erfc-to-exp", TOKENS, lambda x, w: tf.math.erfc(tf.nn.relu(x) * w(4))),
    ("tied-embedding", TOKENS, tied),
    ("hoist-slices", TOKENS, recurrent),
    ("hoist-slices", TOKENS, lambda x, w: sum(x[:, i] * w(5, 4)[i] for i in range(5))),
    ("lower-lists", TOKENS, collected),
    ("loop-caches", (2, 9, 4), cached),
]


def gradients(path, shape):
    loaded, x = tf.saved_model.load(path), tf.constant(weights(*shape, seed=7))
    call = loaded.signatures["serving_default"]
    return with_gradients(lambda: call(x=x), {"x": x, **loaded.parts})[1]


@pytest.mark.parametrize(("name", "shape", "build"), CASES, ids=[case[0] for case in CASES])
def test_the_gradients_stay_the_same(tmp_path, name, shape, build):
    parts = {}

    def variable(*shape, seed=0):
        key = "_".join(map(str, (seed, *shape)))
        if key not in parts:
            with tf.init_scope():
                parts[key] = tf.Variable(weights(*shape, seed=seed) / 2)
        return parts[key]

    build(tf.zeros(shape), variable)
    declared = (None, *shape[1:]) if name.startswith("fix-shapes") else shape
    before = save_model(tmp_path / "before", lambda x: build(x, variable), declared, parts=parts)
    result = graphopt.rewrite(before, name, verify=False)
    assert (result.passes[0].use, result.passes[0].applied > 0) == ("trainable", True)
    expected, found = gradients(before, shape), gradients(result.save(tmp_path / "after"), shape)
    assert len(expected) == len(parts) + 1
    for key, gradient in expected.items():
        np.testing.assert_allclose(found[key], gradient, rtol=1e-3, atol=1e-4, err_msg=key)
