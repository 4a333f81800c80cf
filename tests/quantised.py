"""Small models with data, on which quantisation works or fails for a known reason."""

import math

import tensorflow as tf

from tests.support import save_model, weights

WIDTH = 96


def dense_stack(path, outlier=None, depth=6):
    """The `outlier` layer has huge weights for an input that is always zero. They leave the others
    no levels, whatever the ranges of the activations."""
    kernels = [weights(WIDTH, WIDTH, seed=n) * (2 / WIDTH) ** 0.5 for n in range(depth)]
    if outlier is not None:
        kernels[outlier - 1][:, 0], kernels[outlier][0] = 0, 200
    variables = list(map(tf.Variable, kernels))

    def serve(x):
        for index, kernel in enumerate(variables):
            with tf.name_scope(f"layer_{index}"):
                x = tf.nn.relu(x @ kernel)
        return {"y": x}

    return save_model(path, serve, [None, WIDTH], kernels=variables)


def convolutional(path):
    shapes = [(3, 3, 3, 32), (3, 3, 32, 32), (3, 3, 32, 64), (64, 40)]
    first, second, third, head = variables = [
        tf.Variable(weights(*shape) * (2 / math.prod(shape[:-1])) ** 0.5) for shape in shapes
    ]

    def layer(x, kernel, name):
        with tf.name_scope(name):
            return tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME") + weights(kernel.shape[-1]) / 9)

    def serve(x):
        x = layer(x, first, "first")
        x = layer(tf.nn.max_pool2d(x + layer(x, second, "second"), 2, 2, "VALID"), third, "third")
        return {"y": tf.reduce_mean(x, [1, 2]) @ head}

    return save_model(path, serve, [None, 8, 8, 3], kernels=variables)


def generator(path):
    """An embedding, and a product inside a loop."""
    table, kernel = tf.Variable(weights(300, WIDTH)), tf.Variable(weights(WIDTH, WIDTH) / 12)

    def serve(x):
        state = tf.reduce_mean(tf.gather(table, x), 1)
        _, state = tf.while_loop(
            lambda step, _: step < tf.shape(x)[1],
            lambda step, h: (step + 1, tf.sin(tf.matmul(h, kernel, transpose_b=True)) / 2 + h / 2),
            (0, state),
        )
        return {"y": state}

    return save_model(path, serve, tf.TensorSpec([None, None], tf.int32), held=[table, kernel])
