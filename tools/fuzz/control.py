"""Steps with bodies: calls, branches and loops."""

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from tools.fuzz.scope import Scope, step

_XLA_SHARE = 0.03  # One compilation costs as much as several whole graphs.


@step(2, nests=True)
def call(scope: Scope, x):
    def build(value, may_write):
        attributes = {"_noinline": True} if scope.chance(0.1) else None
        function = tf.function(
            lambda inner: scope.body(inner, may_write),
            autograph=False,
            experimental_attributes=attributes,
        ).get_concrete_function(tf.TensorSpec.from_tensor(value))
        result = function(value)
        return function(result) if scope.chance(0.3) else result

    return scope.enclose(x, build)


@step(ranks=(4,), nests=True)
def shared_convolution(scope: Scope, x):
    """One function for several kernels, as Keras wraps a grouped convolution."""

    @tf.function(autograph=False, jit_compile=scope.chance(4 * _XLA_SHARE) or None)
    def convolve(value, kernel):
        return tf.nn.conv2d(value, kernel, 1, "SAME")

    for _ in range(2):
        x = convolve(x, scope.weights(3, 3, 1, x.shape[-1]))
    return x


@step(2, nests=True)
def branch(scope: Scope, x):
    def build(value, may_write):
        predicate = scope.pick(
            lambda: scope.draft.flag,
            lambda: tf.shape(value)[0] > 2,
            lambda: tf.shape(value)[-1] > 3,
        )()
        arms = [lambda: scope.body(value, may_write), lambda: scope.body(value, may_write)]
        if scope.chance(0.2):
            return tf.switch_case(tf.cast(predicate, tf.int32), arms)
        return tf.cond(predicate, *arms)

    return scope.enclose(x, build)


def _trips(scope: Scope, most: int):
    """A count that is constant, or that only the run decides. It may be zero."""
    fewest = scope.pick(0, 1, most)
    return most if scope.chance(0.6) else tf.where(scope.draft.flag, most, fewest)


@step(1.5, nests=True)
def loop(scope: Scope, x):
    def build(value, may_write):
        trips = _trips(scope, 3)

        def turn(i, state):
            result = tf.tanh(scope.body(state, may_write))
            result.set_shape(state.shape)
            return i + 1, result

        return tf.while_loop(lambda i, _: i < trips, turn, (0, value))[1]

    return scope.enclose(x, build)


@step(3, ranks=(3,), nests=True)
def recurrence(scope: Scope, x):
    """A loop that slices a sequence and a table, both of which come from outside it."""
    length, width = x.shape[1:]
    trips = _trips(scope, length)
    table, kernel = scope.weights(length, 2 * width), scope.weights(width, width)
    rows = tf.transpose(x, [1, 0, 2])
    listed = tf.TensorArray(tf.float32, length, clear_after_read=False).unstack(rows)

    def turn(i, state, history):
        item = scope.pick(
            lambda: x[:, i],
            lambda: x[:, length - 1 - i],
            lambda: rows[i],
            lambda: tf.gather(x, i, axis=1),
            lambda: tf.slice(x, [0, i, 0], [-1, 1, width])[:, 0],
            lambda: listed.read(i),
        )()
        if scope.chance(3 * _XLA_SHARE):
            shift = tf.reshape(xla.dynamic_slice(table, [i + 1, 1], [1, width]), [width])
        else:
            shift = scope.pick(
                lambda: table[0, :width],
                lambda: table[i, width:],
                lambda: tf.slice(table, [1, 1], [1, width]),
                lambda: tf.tanh(table[-1])[::2],
            )()
        own = scope.weights(width, width) if scope.chance(0.5) else kernel
        result = tf.tanh(tf.matmul(item, own) + shift + tf.matmul(state, kernel))
        result.set_shape(state.shape)
        return i + 1, result, history.write(i, result)

    empty = tf.TensorArray(tf.float32, length)
    _, last, history = tf.while_loop(lambda i, *_: i < trips, turn, (0, x[:, 0], empty))
    if isinstance(trips, int) and scope.chance(0.5):
        result = tf.transpose(history.stack(), [1, 0, 2])
        result.set_shape(x.shape)
        return result
    return last


@step(0.7, ranks=(3,), aims="simplify fuse-lstm")
def lstm(scope: Scope, x):
    length, width = x.shape[1:]
    trips, order = _trips(scope, length), scope.draft.random.permutation(4)
    kernel, recurrent = (scope.weights(width, 4 * width) for _ in range(2))
    bias, rows = scope.weights(4 * width), tf.transpose(x, [1, 0, 2])
    listed = tf.TensorArray(tf.float32, length, clear_after_read=False).unstack(rows)

    def turn(i, state, memory, history):
        item = scope.pick(lambda: listed.read(i), lambda: tf.gather(rows, i))()
        gates = tf.split(tf.matmul(item, kernel) + tf.matmul(state, recurrent) + bias, 4, 1)
        enter, forget, candidate, leave = (gates[index] for index in order)
        memory = tf.sigmoid(forget) * memory + tf.sigmoid(enter) * tf.tanh(candidate)
        state = tf.sigmoid(leave) * tf.tanh(memory)
        return i + 1, state, memory, history.write(i, state)

    start = (0, x[:, 0], x[:, -1], tf.TensorArray(tf.float32, length))
    _, state, memory, history = tf.while_loop(lambda i, *_: i < trips, turn, start)
    if isinstance(trips, int) and scope.chance(0.5):
        return tf.ensure_shape(tf.transpose(history.stack(), [1, 0, 2]), x.shape)
    return state + memory
