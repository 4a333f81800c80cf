"""Steps that are delicate on missing, large, negative or tiny values."""

import tensorflow as tf

from tools.fuzz.scope import Scope, step


@step(1, sizes="any", opens=True, aims="jit-cluster")
def ordering(scope: Scope, x):
    x = x * 2
    result = scope.pick(
        lambda: tf.raw_ops.Bucketize(input=x, boundaries=[-1.1, 0.3, 1.7]),
        lambda: tf.reduce_max(x, -1, keepdims=True),
        lambda: tf.reduce_min(x, -1, keepdims=True),
        lambda: tf.minimum(x[..., ::-1], x),
        lambda: tf.one_hot(tf.argmax(x, -1), x.shape[-1]),
        lambda: tf.sort(x),
        lambda: tf.clip_by_value(tf.cast(x, tf.int32), -3, 3),
        lambda: tf.clip_by_value(x, -1.0, 2.0),
    )()
    return tf.cast(result, tf.float32) * 0.5 + 1


@step(0.7, sizes="any", opens=True)
def integer_division(scope: Scope, x):
    whole = tf.cast(tf.clip_by_value(x, -9.1, 9.1) * 4, scope.pick(tf.int32, tf.int64))
    divide = scope.pick(tf.math.floormod, tf.math.floordiv)
    return tf.cast(divide(whole, scope.pick(3, 4, -3)), tf.float32) / 4


@step(0.5, sizes="any", aims="erfc-to-erf activations spell-layers tflite-forms")
def normal_tail(scope: Scope, x):
    """Probabilities far below the rounding error of one."""
    tail = tf.math.erfc(tf.tanh(x) * 4.5)
    return tf.math.log(tail) / 8 if scope.chance(0.5) else tf.math.erfc(tf.tanh(x) * 4.6) / tail
