"""Steps that spell out layers in the several ways that exporters do."""

import math

import tensorflow as tf

from tools.fuzz.scope import Scope, step

_ROOT_HALF = math.sqrt(0.5)
_ACTIVATIONS = (
    tf.nn.relu,
    tf.nn.relu6,
    tf.tanh,
    tf.nn.gelu,
    lambda x: tf.nn.gelu(x, approximate=True),
    lambda x: 0.5 * x * (1.0 + tf.math.erf(x / math.sqrt(2))),
    lambda x: 0.5 * x * tf.math.erfc(-x * _ROOT_HALF),
    lambda x: x * tf.sigmoid(x),
    lambda x: x * tf.nn.relu6(x + 3.0) / 6.0,
)


def _shared(scope: Scope, x):
    """Sometimes offers a value from the middle of a pattern to later steps and to the outputs."""
    if scope.chance(0.12):
        scope.values.append(x)
    return x


@step()
def activation(scope: Scope, x):
    return scope.pick(*_ACTIVATIONS)(x)


def _biased(scope: Scope, x):
    if scope.chance(0.25):
        return x
    return scope.pick(tf.nn.bias_add, tf.add)(_shared(scope, x), scope.weights(x.shape[-1]))


@step(0.5)
def batch_norm(scope: Scope, x):
    mean, offset = (scope.weights(x.shape[-1]) for _ in range(2))
    variance, scale = (scope.weights(x.shape[-1], positive=True) for _ in range(2))
    if x.shape.rank == 4 and scope.chance(0.5):
        return tf.compat.v1.nn.fused_batch_norm(
            x, scale, offset, mean, variance, is_training=scope.chance(0.1)
        )[0]
    return tf.nn.batch_normalization(x, mean, variance, offset, scale, 1e-3)


@step()
def layer_norm(scope: Scope, x):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    offset, scale = scope.weights(x.shape[-1]), scope.weights(x.shape[-1])
    if scope.chance(0.5):
        x = tf.nn.batch_normalization(x, mean, variance, offset, scale, 0.1)
    else:
        x = (x - mean) * tf.math.rsqrt(variance + 0.1) * scale + offset
    return _linear(scope, x, x.shape[-1]) if scope.chance(0.4) else x


def _finished(scope: Scope, x):
    x = _shared(scope, _biased(scope, x))
    if scope.chance(0.5):
        x = batch_norm(scope, x)
    elif scope.chance(0.3):
        x = x * scope.weights(x.shape[-1])
    return activation(scope, x) if scope.chance(0.4) else x


@step(5, ranks=(4,))
def convolution(scope: Scope, x):
    if scope.chance(0.2):
        x = x * scope.weights(x.shape[-1]) + scope.weights(x.shape[-1])
    if scope.chance(0.3):
        x = _shared(
            scope, tf.pad(x, [[0, 0], [scope.pick(0, 1), 1], [scope.pick(0, 1), 1], [0, 0]])
        )
    channels = x.shape[-1]
    groups = scope.pick(1, 1, channels, channels, 1 if channels % 2 else 2)
    window = [min(scope.pick(1, 1, 2, 3, 3), size) for size in x.shape[1:3]]
    padding = scope.pick("SAME", "SAME", "VALID", [[0, 0], [1, 0], [2, 1], [0, 0]])
    strides = scope.pick([1, 1], [1, 1], [2, 2], [1, 2], window)
    if groups > 1 and scope.chance(0.25):
        kernel = scope.weights(*window, channels, scope.pick(1, 2))
        y = tf.nn.depthwise_conv2d(x, kernel, [1, strides[0], strides[0], 1], padding)
    else:
        filters = groups * scope.pick(1, 2) if groups > 1 else scope.pick(2, 4, 6)
        kernel = scope.weights(*window, channels // groups, filters)
        dilation = scope.pick(1, 1, 2) if strides == [1, 1] and padding == "SAME" else 1
        y = tf.nn.conv2d(x, kernel, strides, padding, dilations=dilation)
        if groups > 1:
            # Grappler would fuse it with a BiasAdd, and the fused kernel has no groups.
            y = y * scope.weights(filters) + scope.weights(filters)
            return y if scope.chance(0.5) else _finished(scope, tf.tanh(y))
    return _finished(scope, y)


@step(0.5, ranks=(3,))
def convolution_1d(scope: Scope, x):
    channels = x.shape[-1]
    kernel = scope.weights(3, scope.pick(1, channels), channels)
    return _finished(scope, tf.nn.conv1d(x, kernel, scope.pick(1, 2), "SAME"))


@step(0.5, ranks=(4,))
def pooling(scope: Scope, x):
    if scope.chance(0.5):
        x = tf.pad(activation(scope, x), [[0, 0], [1, 1], [1, 1], [0, 0]])
    return scope.pick(tf.nn.max_pool2d, tf.nn.avg_pool2d)(x, 3, scope.pick(1, 2), "SAME")


def _linear(scope: Scope, x, units: int):
    width = x.shape[-1]
    if scope.chance(0.15):
        return tf.matmul(x, scope.weights(units, width), transpose_b=True)
    kernel = scope.weights(width, units)
    return scope.pick(
        lambda: tf.matmul(x, kernel),
        lambda: tf.matmul(x, kernel),
        lambda: tf.tensordot(x, kernel, 1),
        lambda: tf.einsum("...a,ab->...b", x, kernel),
    )()


@step(2)
def dense(scope: Scope, x):
    return _finished(scope, _linear(scope, x, scope.pick(2, 4, 6)))


@step(2)
def mlp(scope: Scope, x):
    width = x.shape[-1]
    hidden = activation(scope, _biased(scope, _linear(scope, x, 4 * width)))
    if scope.chance(0.25):
        hidden = hidden * _linear(scope, x, 4 * width)
    y = _biased(scope, _linear(scope, _shared(scope, hidden), width))
    return x + (y * scope.weights(width) if scope.chance(0.4) else y)


@step(ranks=(3,))
def attention(scope: Scope, x):
    def heads():
        projected = _biased(scope, _linear(scope, x, 4))
        return tf.transpose(tf.reshape(projected, [-1, x.shape[1], 2, 2]), [0, 2, 1, 3])

    query, key, value = heads(), heads(), heads()
    if scope.chance(0.5):
        scores = tf.matmul(query * 0.5, key, transpose_b=True)
    else:
        scores = tf.matmul(query, tf.transpose(key, [0, 1, 3, 2])) / 2.0
    mixed = tf.transpose(tf.matmul(tf.nn.softmax(scores), value), [0, 2, 1, 3])
    return tf.reshape(mixed, [-1, x.shape[1], 4])
