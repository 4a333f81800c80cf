"""Steps of arithmetic, shapes and wiring."""

import numpy as np
import tensorflow as tf

from tools.fuzz.scope import Scope, after, new_variable, size_of, step


@step(sizes="any")
def unary(scope: Scope, x):
    def widened(value):
        return tf.cast(tf.cast(value, tf.float64), tf.float32)

    return scope.pick(tf.tanh, tf.negative, tf.abs, tf.identity, tf.stop_gradient, widened)(x)


@step(2, sizes="any")
def binary(scope: Scope, x):
    other = scope.pick(
        lambda: scope.sibling(x),
        lambda: scope.weights(x.shape[-1]),
        lambda: tf.constant(scope.pick(0.0, 1.0, -1.0, 0.5)),
        lambda: tf.fill(tf.shape(x), scope.pick(0.0, 1.0)),
        lambda: tf.tanh(scope.weights(x.shape[-1]) * 2.0) + 1.0,
    )()
    operands = (x, other) if scope.chance(0.6) else (other, x)
    return scope.pick(tf.add, tf.subtract, tf.multiply, tf.maximum)(*operands)


@step(sizes="any")
def repeated_work(scope: Scope, x):
    first = tf.sin(x * 0.5)
    with tf.control_dependencies([scope.pick(*scope.values)] if scope.chance(0.5) else []):
        return first + tf.sin(x * scope.pick(0.5, 0.25))


@step(sizes="any")
def control_edge(scope: Scope, x):
    earlier = scope.pick(*scope.values)
    if scope.chance(0.5):
        return after(earlier, x)
    with tf.control_dependencies([tf.group(earlier, tf.constant(1))]):
        return x * (tf.constant(0.5) + 0.5)


@step(ranks=(3, 4))
def transposes(scope: Scope, x):
    order = [0, *(1 + scope.random.permutation(x.shape.rank - 1))]
    moved = tf.transpose(x, order)
    scope.values.append(moved)
    between = scope.pick(tf.identity, tf.nn.relu, lambda value: value)(moved)
    return tf.transpose(between, np.argsort(order) if scope.chance(0.6) else order)


@step()
def reshapes(scope: Scope, x):
    batch = scope.pick(lambda: -1, lambda: tf.shape(scope.pick(*scope.values))[0])()
    flat = scope.pick(
        lambda: tf.reshape(x, [batch, size_of(x)]),
        lambda: tf.reshape(x, [tf.reduce_prod(tf.shape(x)[:-1]), -1]),
        lambda: tf.squeeze(tf.expand_dims(x, 1), 1),
    )()
    sizes = list(x.shape[1:])[:: scope.pick(1, -1)]
    result = tf.reshape(flat if scope.chance(0.6) else tf.tanh(flat), [batch, *sizes])
    result.set_shape([None, *sizes])
    return result


@step(sizes="any")
def gates(scope: Scope, x):
    """Slices that cover one tensor, as in a recurrent cell."""
    width, count = x.shape[-1], scope.pick(2, 3)
    joined = tf.concat([x, *(tf.sin(x + float(i)) for i in range(1, count))], -1)
    if scope.chance(0.3):
        first, *rest = tf.split(joined, count, -1)
    else:
        first, *rest = (joined[..., i * width : (i + 1) * width] for i in range(count))
    return tf.sigmoid(first) * tf.add_n(rest)


@step(sizes="any")
def reduction(scope: Scope, x):
    axis = int(scope.random.integers(1, x.shape.rank)) - scope.pick(0, x.shape.rank)
    return x - scope.pick(tf.reduce_mean, tf.reduce_max)(x, axis, keepdims=True) * 0.5


@step(0.7, sizes="any", aims="drop-training simplify")
def optional_flag(scope: Scope, x):
    """A placeholder with a default, which selects training work or just another answer."""
    if scope.depth or tf.inside_function():
        return x * 0.5
    flag = tf.compat.v1.placeholder_with_default(False, [])
    if scope.chance(0.4):
        return tf.cond(flag, lambda: tf.nn.dropout(x, 0.5), lambda: tf.identity(x))
    scope.draft.options.append(flag.op.name)
    if scope.chance(0.5):
        return tf.where(flag, tf.sigmoid(x), x)
    return tf.cond(flag, lambda: tf.nn.softmax(x), lambda: tf.identity(x))


@step(0.3, sizes="any")
def pinned_to_a_device(scope: Scope, x):
    with tf.device("/cpu:0"):
        return scope.pick(tf.identity, tf.sin)(x)


@step(0.5, sizes="any")
def custom_gradient(_: Scope, x):
    return tf.custom_gradient(lambda value: (tf.identity(value), tf.negative))(x)


@step(2, sizes="any")
def mutable_state(scope: Scope, x):
    if not scope.may_write:
        return x + 0.5
    if scope.draft.counter is None:
        scope.draft.counter = new_variable(np.float32(0.25))
    counter = scope.draft.counter
    for _ in range(scope.pick(1, 2, 3)):
        with tf.control_dependencies([scope.last_effect]):
            if scope.chance(0.5):
                change = 0.125 if scope.chance(0.5) else tf.reduce_mean(tf.tanh(x))
                write = scope.pick(counter.assign_add, counter.assign)(change, read_value=False)
                x = after(write, x)
            else:
                x = x + tf.sin(counter.read_value()) * scope.pick(1.0, 1.0, 0.0)
        scope.last_effect = x
    return x
