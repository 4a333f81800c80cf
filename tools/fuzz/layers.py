"""Steps that spell out layers in the several ways that exporters do."""

import math

import tensorflow as tf

from tools.fuzz.scope import Scope, is_dynamic, step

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


@step(sizes="any")
def activation(scope: Scope, x):
    return scope.pick(*_ACTIVATIONS)(x)


def _biased(scope: Scope, x):
    if scope.chance(0.25):
        return x
    return scope.pick(tf.nn.bias_add, tf.add)(_shared(scope, x), scope.weights(x.shape[-1]))


@step(0.5, sizes="any")
def batch_norm(scope: Scope, x):
    mean, offset = (scope.weights(x.shape[-1]) for _ in range(2))
    variance, scale = (scope.weights(x.shape[-1], positive=True) for _ in range(2))
    if x.shape.rank == 4 and scope.chance(0.5):
        return tf.compat.v1.nn.fused_batch_norm(
            x, scale, offset, mean, variance, is_training=scope.chance(0.1)
        )[0]
    return tf.nn.batch_normalization(x, mean, variance, offset, scale, 1e-3)


@step(sizes="any", opens=True, aims="simplify layer-norm fuse-layer-norm")
def layer_norm(scope: Scope, x):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    offset, scale = scope.weights(x.shape[-1]), scope.weights(x.shape[-1])
    if x is scope.draft.x and scope.chance(0.5):
        # Only an input has rows that are exactly flat, which this epsilon does not forgive.
        if scope.draft.is_shaken:  # It magnifies the rounding of every other row's mean.
            mean = tf.where(variance > 0, scope.shaken(mean), mean)
        variance = tf.reduce_mean(tf.square(x - mean), -1, keepdims=True)
        x = (x - mean) / tf.sqrt(variance + 1e-12) * scale + offset
    elif scope.chance(0.5):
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


@step(5, ranks=(4,), sizes="any", aims="depthwise simplify fold-affine fold-pad")
def convolution(scope: Scope, x):
    if scope.chance(0.2):
        x = x * scope.weights(x.shape[-1]) + scope.weights(x.shape[-1])
    if scope.chance(0.3):
        x = _shared(
            scope, tf.pad(x, [[0, 0], [scope.pick(0, 1), 1], [scope.pick(0, 1), 1], [0, 0]])
        )
    channels = x.shape[-1]
    groups = scope.pick(1, 1, channels, channels, 1 if channels % 2 else 2)
    window = [min(scope.pick(1, 1, 2, 3, 3), size or 3) for size in x.shape[1:3]]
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


@step(1.5, ranks=(4,), sizes="any", aims="depthwise simplify fold-affine fold-pad")
def padded_depthwise(scope: Scope, x):
    """As MobileNet has it: padded on one side, with a bias that Grappler fuses."""
    channels, stride = x.shape[-1], scope.pick(1, 2)
    x = tf.pad(x, [[0, 0], [scope.pick(0, 1), 2], [scope.pick(0, 2), 2], [0, 0]])
    kernel = scope.weights(3, 3, channels, 1)
    y = tf.nn.depthwise_conv2d(x, kernel, [1, stride, stride, 1], "VALID")
    if scope.chance(0.5):
        y = tf.nn.bias_add(y, scope.weights(channels))
    else:
        y = y * scope.weights(channels) + scope.weights(channels)
    return tf.nn.relu6(y) if scope.chance(0.5) else y


@step(1, ranks=(4,), sizes="any", aims="simplify merge-convs")
def convolution_fan(scope: Scope, x):
    """Groups spelled out between a Split and a Concat, or several kernels on one input."""
    splits = x.shape[-1] % 2 == 0 and scope.chance(0.7)
    parts = tf.split(x, 2, 3) if splits else [x, x]
    window = scope.pick(1, 3)
    kernels = [scope.weights(window, window, part.shape[-1], 2) for part in parts]
    pairs = zip(parts, kernels, strict=True)
    return tf.concat([tf.nn.conv2d(part, kernel, 1, "SAME") for part, kernel in pairs], 3)


@step(0.5, ranks=(3,), sizes="any")
def convolution_1d(scope: Scope, x):
    channels = x.shape[-1]
    kernel = scope.weights(3, scope.pick(1, channels), channels)
    return _finished(scope, tf.nn.conv1d(x, kernel, scope.pick(1, 2), "SAME"))


@step(0.5, ranks=(4,), sizes="any")
def pooling(scope: Scope, x):
    if scope.chance(0.5):
        x = tf.pad(activation(scope, x), [[0, 0], [1, 1], [1, 1], [0, 0]])
    padding = scope.pick("SAME", "VALID") if is_dynamic(x) else "SAME"
    return scope.pick(tf.nn.max_pool2d, tf.nn.avg_pool2d)(x, 3, scope.pick(1, 2), padding)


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


@step(2, sizes="any", aims="simplify fold-affine")
def dense(scope: Scope, x):
    return _finished(scope, _linear(scope, x, scope.pick(2, 4, 6)))


@step(2, sizes="any")
def mlp(scope: Scope, x):
    width = x.shape[-1]
    hidden = activation(scope, _biased(scope, _linear(scope, x, 4 * width)))
    if scope.chance(0.25):
        hidden = hidden * _linear(scope, x, 4 * width)
    y = _biased(scope, _linear(scope, _shared(scope, hidden), width))
    return x + (y * scope.weights(width) if scope.chance(0.4) else y)


@step(0.7, ranks=(2,), aims="simplify batch-features")
def feature_towers(scope: Scope, x):
    """Each column through layers or a table of its own."""
    act, looks_up = scope.pick(*_ACTIVATIONS), scope.chance(0.4)

    def tower(column):
        if not looks_up:
            return act(tf.nn.bias_add(column @ scope.weights(1, 2), scope.weights(2)))
        # Not from the values, where rounding could tip an index over.
        ids = tf.range(tf.shape(x)[0])[:, None] % scope.pick(2, 3)
        return tf.reshape(tf.gather(scope.weights(scope.pick(3, 5), 2), ids), [-1, 2])

    columns = [x[:, index % x.shape[1]][:, None] for index in range(scope.pick(3, 4))]
    return tf.concat([*(_shared(scope, tower(column)) for column in columns), x], 1)


@step(ranks=(3,), sizes="any", aims="simplify light-kernels")
def attention(scope: Scope, x):
    length = x.shape[1] or tf.shape(x)[1]

    def heads():
        projected = _biased(scope, _linear(scope, x, 4))
        return tf.transpose(tf.reshape(projected, [-1, length, 2, 2]), [0, 2, 1, 3])

    query, key, value = heads(), heads(), heads()
    if scope.chance(0.3):
        scores = tf.einsum("bhqd,bhkd->bhqk", query, key)
    elif scope.chance(0.5):
        scores = tf.matmul(query * 0.5, key, transpose_b=True)
    else:
        scores = tf.matmul(query, tf.transpose(key, [0, 1, 3, 2])) / 2.0
    mixed = tf.transpose(tf.matmul(tf.nn.softmax(scores), value), [0, 2, 1, 3])
    return tf.reshape(mixed, [-1, length, 4])
