"""Small synthetic networks, spelled as Keras spells its layers. None is a particular model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from graphopt.tfapi.lazy import tf


class Layers:
    """One trace of a network. TensorFlow traces twice, and wants the same variables again."""

    def __init__(self, variables: list[Any]) -> None:
        self._variables, self._unused = variables, iter(list(variables))

    def weight(self, *shape: int) -> Any:
        if (made := next(self._unused, None)) is not None:
            return made
        with tf.init_scope():
            values = tf.random.normal(shape, stddev=math.prod(shape[:-1]) ** -0.5, seed=0)
            self._variables.append(tf.Variable(values))
        return self._variables[-1]

    def dense(self, x: Any, width: int) -> Any:
        kernel = self.weight(x.shape[-1], width)
        product = x @ kernel if x.shape.rank == 2 else tf.tensordot(x, kernel, 1)
        return tf.nn.bias_add(product, self.weight(width))

    def conv(self, x: Any, width: int, window: int = 1, stride: int = 1) -> Any:
        return tf.nn.conv2d(x, self.weight(window, window, x.shape[-1], width), stride, "SAME")

    def biased(self, x: Any) -> Any:
        return tf.nn.bias_add(x, self.weight(x.shape[-1]))

    def depthwise(self, x: Any, window: int, stride: int = 1) -> Any:
        weights = self.weight(window, window, x.shape[-1], 1)
        return tf.nn.depthwise_conv2d(x, weights, [1, stride, stride, 1], "SAME")

    def batch_norm(self, x: Any) -> Any:
        mean, variance, offset, scale = (self.weight(x.shape[-1]) for _ in range(4))
        return tf.nn.batch_normalization(x, mean, variance, offset, scale, 9.0)

    def layer_norm(self, x: Any) -> Any:
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        offset, scale = self.weight(x.shape[-1]), self.weight(x.shape[-1])
        return tf.nn.batch_normalization(x, mean, variance, offset, scale, 1e-3)

    def feed_forward(self, x: Any, activation: Callable[[Any], Any]) -> Any:
        width = x.shape[-1]
        return self.layer_norm(x + self.dense(activation(self.dense(x, 4 * width)), width))

    def attention(self, x: Any, heads: int) -> Any:
        _, length, width = x.shape
        split = [tf.shape(x)[0], length, heads, width // heads]
        query, key, value = (
            tf.transpose(tf.reshape(self.dense(x, width), split), [0, 2, 1, 3]) for _ in range(3)
        )
        scores = tf.nn.softmax(tf.matmul(query, key, transpose_b=True) / 8)
        mixed = tf.reshape(tf.transpose(scores @ value, [0, 2, 1, 3]), [-1, length, width])
        return self.layer_norm(x + self.dense(mixed, width))

    def recurrent(self, x: Any, units: int, cell: Callable[..., Any], gates: int) -> Any:
        _, steps, width = x.shape
        kernel, recurrent = self.weight(width, gates * units), self.weight(units, gates * units)
        bias = self.weight(gates * units)
        inputs = tf.TensorArray(x.dtype, steps).unstack(tf.transpose(x, [1, 0, 2]))

        def step(index: Any, results: Any, output: Any, memory: Any) -> tuple[Any, ...]:
            given = tf.nn.bias_add(inputs.read(index) @ kernel, bias)
            output, memory = cell(given, output @ recurrent, memory)
            return index + 1, results.write(index, output), output, memory

        zeros = tf.zeros([tf.shape(x)[0], units])
        start = (0, tf.TensorArray(x.dtype, steps), zeros, zeros)
        ends = tf.while_loop(lambda index, *_: index < steps, step, start, maximum_iterations=steps)
        return tf.transpose(ends[1].stack(), [1, 0, 2])


def _lstm(given: Any, recurrent: Any, memory: Any) -> tuple[Any, Any]:
    into, keep, new, out = tf.split(given + recurrent, 4, 1)
    memory = tf.sigmoid(keep) * memory + tf.sigmoid(into) * tf.tanh(new)
    return tf.sigmoid(out) * tf.tanh(memory), memory


def _gru(given: Any, recurrent: Any, state: Any) -> tuple[Any, Any]:
    left, right = tf.split(given, 3, 1), tf.split(recurrent, 3, 1)
    keep, reset = tf.sigmoid(left[0] + right[0]), tf.sigmoid(left[1] + right[1])
    state = keep * state + (1 - keep) * tf.tanh(left[2] + reset * right[2])
    return state, state


def _sequence(make: Layers, x: Any, *, units: int, gates: int, directions: int = 1) -> Any:
    cell = _lstm if gates == 4 else _gru
    orders = [x, tf.reverse(x, [1])][:directions]
    return make.dense(tf.concat([make.recurrent(y, units, cell, gates) for y in orders], 2), 8)


def _perceptron(make: Layers, x: Any, *, widths: Sequence[int]) -> Any:
    for width in widths:
        x = tf.nn.relu(make.dense(x, width))
    return x


def _towers(make: Layers, *columns: Any) -> Any:
    """Many inputs, each with a few ops of its own."""
    parts = []
    for column in columns:
        ids = tf.cast(tf.maximum(column[:, 0], 0), tf.int32)
        parts.append(tf.gather(make.weight(64, 8) + 0, ids) * column)
    return _perceptron(make, tf.concat(parts, 1), widths=(96, 48, 1))


def _encoder(make: Layers, x: Any, *, layers: int, heads: int) -> Any:
    for _ in range(layers):
        x = make.feed_forward(make.attention(x, heads), tf.nn.gelu)
    return x[:, 0]


def _mixer(make: Layers, x: Any, *, layers: int) -> Any:
    for _ in range(layers):
        x = tf.transpose(make.feed_forward(tf.transpose(x, [0, 2, 1]), tf.nn.silu), [0, 2, 1])
        x = make.feed_forward(x, tf.nn.gelu)
    return tf.reduce_mean(x, 1)


def _residual(make: Layers, x: Any, *, widths: Sequence[int]) -> Any:
    for width in widths:
        x = y = tf.nn.relu(make.batch_norm(make.conv(x, width, 3, 2)))
        for filters, window in ((width // 2, 1), (width // 2, 3), (width, 1)):
            y = tf.nn.relu(make.batch_norm(make.conv(y, filters, window)))
        x = x + y
    return tf.reduce_mean(x, [1, 2])


def _mobile(make: Layers, x: Any, *, widths: Sequence[int], window: int) -> Any:
    for index, width in enumerate(widths):
        x = tf.nn.silu(make.batch_norm(make.conv(x, 4 * width)))
        x = tf.nn.relu6(make.batch_norm(make.depthwise(x, window, 1 + index % 2)))
        squeezed = tf.nn.relu(make.biased(make.conv(tf.reduce_mean(x, [1, 2], True), width)))
        x = x * tf.sigmoid(make.biased(make.conv(squeezed, 4 * width)))
        x = make.batch_norm(make.conv(x, width))
    return tf.reduce_mean(x, [1, 2])


def _branching(make: Layers, x: Any, *, widths: Sequence[int], windows: Sequence[int]) -> Any:
    for width in widths:
        parts = [tf.nn.relu(make.biased(make.conv(x, width, window))) for window in windows]
        x = tf.nn.max_pool2d(tf.concat(parts, 3), 2, 2, "SAME")
    return tf.reduce_mean(x, [1, 2])


def _gated(make: Layers, x: Any, *, layers: int) -> Any:
    width = x.shape[-1]
    for _ in range(layers):
        y = make.biased(
            tf.nn.conv1d(make.layer_norm(x), make.weight(3, width, 2 * width), 1, "SAME")
        )
        value, gate = tf.split(y, 2, 2)
        x = x + value * tf.sigmoid(gate)
    return x


def _clustered(make: Layers, x: Any, *, layers: int) -> Any:
    """XLA compiles a part of each layer, as `jit-cluster` often has it."""

    @tf.function(jit_compile=True, autograph=False)  # type: ignore[untyped-decorator]
    def compiled(x: Any, kernel: Any, scale: Any, offset: Any) -> Any:
        return x + tf.nn.l2_normalize(tf.tanh(x @ kernel), 1) * scale + offset

    width = x.shape[-1]
    for _ in range(layers):
        weights = make.weight(width, width), make.weight(width), make.weight(width)
        x = make.dense(compiled(x, *weights), width)
    return x


@dataclass(frozen=True)
class Network:
    build: Callable[..., Any]
    shape: tuple[int, ...]
    """Of each input, with the batch that is timed."""
    inputs: int = 1
    compiled: bool = False


_ALSO_COMPILED = [
    Network(partial(_sequence, units=32, gates=4), (1, 60, 16)),
    Network(partial(_sequence, units=320, gates=4), (1, 40, 160)),
    Network(partial(_perceptron, widths=(48,) * 12), (4, 48)),
    Network(partial(_encoder, layers=3, heads=2), (1, 12, 64)),
    Network(partial(_encoder, layers=3, heads=4), (1, 48, 192)),
    Network(partial(_encoder, layers=1, heads=6), (2, 224, 384)),
    Network(partial(_residual, widths=(16, 24, 32, 48)), (1, 48, 48, 3)),
    Network(partial(_residual, widths=(64, 192, 384, 768)), (1, 192, 192, 3)),
    Network(partial(_branching, widths=(32, 64, 128), windows=(1, 3, 5)), (1, 64, 64, 16)),
    Network(_towers, (8, 1), inputs=24),
]
FITTED = [
    *_ALSO_COMPILED,
    *(replace(network, compiled=True) for network in _ALSO_COMPILED),
    Network(partial(_sequence, units=96, gates=3), (1, 60, 48)),
    Network(partial(_sequence, units=176, gates=4), (1, 50, 112)),
    Network(partial(_sequence, units=40, gates=4, directions=2), (2, 60, 48)),
    Network(partial(_sequence, units=80, gates=4, directions=2), (6, 50, 64)),
    Network(partial(_sequence, units=192, gates=3), (16, 24, 96)),
    Network(partial(_perceptron, widths=(2048, 2048, 2048, 1024)), (8, 1024)),
    Network(partial(_encoder, layers=3, heads=8), (1, 24, 640)),
    Network(partial(_mobile, widths=(8, 12, 16, 24, 32), window=3), (1, 24, 24, 8)),
    Network(partial(_mobile, widths=(24, 32, 64, 96, 160), window=5), (2, 64, 64, 16)),
    Network(partial(_gated, layers=6), (1, 96, 96)),
    Network(partial(_perceptron, widths=(768, 2560) * 5), (1, 768)),
    Network(partial(_clustered, layers=12), (24, 64)),
    Network(partial(_clustered, layers=10), (96, 256)),
]
CHECKED = [
    Network(partial(_sequence, units=160, gates=4), (2, 50, 40)),
    Network(partial(_sequence, units=48, gates=3, directions=2), (1, 80, 24)),
    Network(_towers, (48, 1), inputs=10),
    Network(partial(_mixer, layers=2), (1, 36, 128)),
    Network(partial(_mixer, layers=1), (2, 160, 448)),
    Network(partial(_encoder, layers=2, heads=4), (4, 32, 256)),
    Network(partial(_branching, widths=(48, 96, 192, 256), windows=(3,)), (4, 64, 64, 3)),
    Network(partial(_mobile, widths=(16, 40, 80, 112), window=3), (1, 40, 40, 12)),
]
"""No fit sees these, so their errors say how good it is."""
