"""Steps that care about the run-time size of an axis, and may reject some."""

import math

import tensorflow as tf

from tools.fuzz.layers import activation, dense
from tools.fuzz.scope import Scope, is_dynamic, step


def _length(x):
    return tf.shape(x)[1]


@step(1.5, ranks=(3, 4), sizes="dynamic", opens=True, aims="simplify flatten-dense")
def flatten(scope: Scope, _):
    """Only the example's sizes fit, though other calls have a multiple of its elements."""
    x = activation(scope, scope.draft.x)
    width = math.prod(scope.draft.example[1:])
    return dense(scope, tf.reshape(x, [tf.shape(x)[0], width]))


@step(0.7, ranks=(3,), sizes="dynamic", opens=True, aims="simplify")
def squeeze(scope: Scope, x):
    """It takes no sequence that is longer than the example."""
    first = tf.squeeze(x[:, :: scope.draft.example[1]], 1)
    return scope.pick(
        lambda: tf.expand_dims(first, 1),
        lambda: tf.reshape(first, [-1, x.shape[-1]]),
        lambda: first,
    )()


@step(1.5, ranks=(3, 4), sizes="dynamic", nests=True, aims="jit-cluster")
def guarded_size(scope: Scope, x):
    """A branch or a loop whose body does not suit the sizes for which it does not run."""
    if x.shape.rank == 4:
        x = tf.reduce_mean(x, 2)
    width, kernel = x.shape[-1], scope.weights(x.shape[-1], x.shape[-1])

    def layer(value):
        return tf.tanh(value @ kernel)

    def pairs():
        halves = tf.reshape(x, [tf.shape(x)[0], _length(x) // 2, 2, width])
        return layer(tf.reduce_mean(halves[:, :, 0], 1))

    def steps(count, read):
        def turn(i, state):
            return i + 1, tf.ensure_shape(layer(state + read(i)), state.shape)

        return tf.while_loop(lambda i, _: i < count, turn, (0, x[:, 0]))[1]

    guard = scope.pick(
        lambda: tf.cond(_length(x) > 2, lambda: layer(x[:, -3]), lambda: layer(x[:, 0])),
        lambda: tf.switch_case(_length(x) % 2, [pairs, lambda: x[:, -1]]),
        lambda: steps(_length(x) - 2, lambda _: x[:, 2]),
        lambda: steps(_length(x) - 1, lambda i: x[:, 1:][:, i]),
    )
    if scope.chance(0.3):
        guard = tf.function(guard, autograph=False).get_concrete_function()
    result = guard() * 2 + 1
    result.set_shape([None, width])
    return result


@step(0.7, ranks=(3,), sizes="any", opens=True, aims="jit-cluster")
def masked_tail(scope: Scope, x):
    """How many steps are kept depends on the data."""
    rows = tf.transpose(tf.tanh(x), [1, 0, 2])
    keep = (x[0, :, 0] > 0.3) | tf.equal(tf.range(_length(x)), 0)
    kept = tf.boolean_mask(rows, keep)
    tail = scope.pick(lambda: kept[-2:], lambda: kept[::-1][:1], lambda: kept[1:])()
    return tf.reduce_sum(tail, 0) + 1


@step(1, ranks=(4,), sizes="any")
def resize(scope: Scope, x):
    method = scope.pick("bilinear", "nearest", "area", "bicubic")
    size = [scope.pick(3, 4, 7), scope.pick(2, 5, 8)]
    if is_dynamic(x) and scope.chance(0.4):
        size = tf.shape(x)[1:3] * 2
    if scope.chance(0.5):
        return tf.image.resize(x, size, method)
    return tf.compat.v1.image.resize(x, size, method, align_corners=scope.chance(0.5))


@step(0.7, ranks=(3, 4), sizes="dynamic")
def pad_to_a_multiple(scope: Scope, x):
    multiple = scope.pick(2, 3, 4)
    extra = scope.pick(
        lambda: -_length(x) % multiple, lambda: -(-_length(x) // multiple) * multiple - _length(x)
    )()
    result = tf.pad(x, [[0, 0], [0, extra], *[[0, 0]] * (x.shape.rank - 2)])
    result.set_shape([None, None, *x.shape[2:]])
    return result
