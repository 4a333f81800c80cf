"""The synthetic ops that a calibration times. None comes from a particular model."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from graphopt.grouping import grouped
from graphopt.measure.calibration import sizes
from graphopt.measure.calibration.sizes import Dims
from graphopt.tfapi.lazy import tf


@dataclass(frozen=True)
class OpProbe:
    group: str
    shapes: tuple[Dims, ...]
    build: Callable[..., Any]
    chained: bool = False
    """Whether each copy takes the last one's result, and so works in place."""
    compiled: bool = False
    fused: bool = False
    """Whether it is several ops, which the remapper joins."""
    frozen: bool = False
    """Whether its second operand is a constant."""
    looped: bool = False
    """Whether its copies are the steps of a loop that TensorFlow runs as a function."""
    dtype: str = "float32"
    kernel: str | None = None
    """The kind of kernel that it measures, where the cost model cannot tell from the graph."""


def catalogue() -> list[list[OpProbe]]:
    """By group."""
    families = (_products, _convolutions, _gradients, _streams, _windows, _moves, _compiled)
    probes = (probe for family in families for probe in family())
    return list(grouped(probes, lambda probe: probe.group).values())


def _dense(x: Any, weights: Any, bias: Any) -> Any:
    return tf.nn.bias_add(tf.matmul(x, weights), bias)


def _vector_products(pairs: Sequence[Dims], prefix: str = "", lead: Dims = ()) -> Iterator[OpProbe]:
    for k, n in pairs:
        yield OpProbe(f"{prefix}matvec", ((*lead, 1, k), (k, n)), tf.matmul)
        build = partial(tf.matmul, transpose_b=True)
        yield OpProbe(f"{prefix}matvec/transposed", ((*lead, 1, k), (n, k)), build)


def _products() -> Iterator[OpProbe]:
    for m, k, n in (*sizes.matrices(72), *sizes.projections()):
        yield OpProbe("matmul", ((m, k), (k, n)), tf.matmul)
    for shapes in (((1024, 512), (512, 1024)), ((2048, 1024), (1024, 1024))):
        yield OpProbe("peak", shapes, tf.matmul)
    for frozen, count in ((False, 36), (True, 15)):
        for m, k, n in (*sizes.matrices(count), *sizes.projections(), *sizes.bottlenecks()):
            shapes_ = ((m, k), (k, n), (n,))
            yield OpProbe(f"dense/{frozen}", shapes_, _dense, fused=True, frozen=frozen)
    for index, (m, k, n) in enumerate(sizes.matrices(30)):
        batch = min((1, 1, 2, 8)[index % 4], m)
        yield OpProbe("ranked", ((batch, m // batch, k), (k, n)), tf.matmul)
    yield from _vector_products(sizes.VECTOR_PRODUCTS)
    yield from _vector_products(sizes.VECTOR_PRODUCTS[::2], "ranked ", (1,))
    for k, n in sizes.VECTOR_PRODUCTS:
        yield OpProbe("matvec/fused", ((1, k), (k, n), (n,)), _dense, fused=True)
    transposed = partial(tf.matmul, transpose_b=True)
    for m, k, n in [*sizes.matrices(24), (100, 400, 12000)]:
        yield OpProbe("transposed", ((m, k), (n, k)), transposed)
    for m, k, n in sizes.gates():
        yield OpProbe("gates", ((m, k), (k, n)), tf.matmul)
        yield OpProbe("gates/fused", ((m, k), (k, n), (n,)), _dense, fused=True)
        kind = f"{'matmul' if m > 1 else 'matvec'}/function"
        yield OpProbe(kind, ((m, k), (k, n)), tf.matmul, looped=True, kernel=kind)
    for b, m, k, n in sizes.stacks(20):
        yield OpProbe("batched/transposed", ((b, m, k), (b, n, k)), transposed)
    for b, m, k, n in sizes.stacks(28):
        yield OpProbe("batched", ((b, m, k), (b, k, n)), tf.matmul)
    for b, m, k, n in sizes.stacks(16):
        yield OpProbe("einsum", ((m, b, k), (n, b, k)), partial(tf.einsum, "mbk,nbk->bmn"))
    for dtype in ("float16", "bfloat16", "float64"):
        yield OpProbe(dtype, ((128, 256), (256, 384)), tf.matmul, dtype=dtype)
        yield OpProbe(dtype, ((200_000,), (200_000,)), tf.multiply, chained=True, dtype=dtype)


def _conv(images: Any, weights: Any, stride: int = 1) -> Any:
    return tf.nn.conv2d(images, weights, stride, "SAME")


def _depthwise(images: Any, weights: Any, stride: int = 1) -> Any:
    return tf.nn.depthwise_conv2d(images, weights, [1, stride, stride, 1], "SAME")


def _pointwise(count: int, group: str, frozen: bool = False) -> Iterator[OpProbe]:
    for m, k, n in (*sizes.matrices(count), *sizes.bottlenecks()):
        side = math.isqrt(m)
        yield OpProbe(group, ((1, side, m // side, k), (1, 1, k, n)), _conv, frozen=frozen)


def _convolutions() -> Iterator[OpProbe]:
    for frozen, dense, pointwise, depthwise in ((False, 56, 36, 30), (True, 20, 18, 8)):
        for images, weights, stride in sizes.dense_layers(dense, 6e8):
            build = partial(_conv, stride=stride)
            yield OpProbe(f"conv/{frozen}", (images, weights), build, frozen=frozen)
        yield from _pointwise(pointwise, f"pointwise/{frozen}", frozen)
        for index, shapes in enumerate(sizes.depthwise_layers(depthwise, 4e7)):
            build = partial(_depthwise, stride=1 + (index % 4 == 3))
            yield OpProbe(f"depthwise/{frozen}", shapes, build, frozen=frozen)
    for shapes in sizes.specks():
        yield OpProbe("specks", shapes, _conv)
    for shapes in sizes.thin_layers():
        yield OpProbe("thin", shapes, _conv)
    for shapes in (*sizes.temporal_layers(), *sizes.signal_layers()):
        yield OpProbe("temporal", shapes, _conv)
    yield from _stems("stem")
    for shapes in sizes.ladder((1, 2)):
        yield OpProbe(f"ladder/{shapes[1][0]}", shapes, _conv)
    for k, n in (*sizes.VECTOR_PRODUCTS[:8], *sizes.excitations()):
        yield OpProbe("matvec/conv", ((1, 1, 1, k), (1, 1, k, n)), _conv)
    for shapes in sizes.grouped_layers():
        yield OpProbe("grouped", shapes, _conv)
    yield from _volumes("conv/3d")


def _stems(group: str) -> Iterator[OpProbe]:
    for side, window, filters, stride in [(256, 3, 32, 2), (160, 3, 32, 1), (192, 7, 64, 2)]:
        shapes = ((1, side, side, 3), (window, window, 3, filters))
        yield OpProbe(group, shapes, partial(_conv, stride=stride))


def _volumes(group: str) -> Iterator[OpProbe]:
    for side, depth, filters in [(24, 3, 16), (16, 16, 32), (8, 64, 64)]:
        shapes = ((1, side, side, side, depth), (3, 3, 3, depth, filters))
        yield OpProbe(group, shapes, partial(tf.nn.conv3d, strides=[1] * 5, padding="SAME"))


def _gradients() -> Iterator[OpProbe]:
    yield from _dense_gradients("conv", 20)
    stages = [(images, (*each[:2], images[-1], 1)) for images, each in sizes.pyramid((3, 5, 7))]
    for images, weights in (*stages, *sizes.depthwise_layers(6, 1e7)):
        yield from _backprops("depthwise", "depthwise_conv2d_native", images, weights, images, 1)


def _dense_gradients(group: str, count: int) -> Iterator[OpProbe]:
    for images, weights, stride in sizes.dense_layers(count, 3e8):
        result = (1, images[1] // stride, images[2] // stride, weights[-1])
        # oneDNN can crash on the gradient of a window that skips pixels.
        if weights[0] >= stride:
            yield from _backprops(group, "conv2d", images, weights, result, stride)


def _backprops(
    group: str, op: str, images: Dims, weights: Dims, result: Dims, stride: int
) -> Iterator[OpProbe]:
    how = {"strides": [1, stride, stride, 1], "padding": "SAME"}
    by_input = partial(getattr(tf.compat.v1.nn, f"{op}_backprop_input"), images, **how)
    yield OpProbe(f"{group}/transposed", (weights, result), by_input)
    by_filter = partial(getattr(tf.compat.v1.nn, f"{op}_backprop_filter"), **how)
    yield OpProbe(
        f"{group}/filter-gradient", (images, result), lambda x, y: by_filter(x, weights, y)
    )


def _streams() -> Iterator[OpProbe]:
    for count in sizes.LENGTHS:
        yield OpProbe("unary", ((count,),), tf.negative, chained=True)
        yield OpProbe("relu", ((count,),), tf.nn.relu, chained=True)
        yield OpProbe("relu6", ((count,),), tf.nn.relu6, chained=True)
        yield OpProbe("binary", ((count,), (count,)), tf.add, chained=True)
        yield OpProbe("allocating", ((count,),), tf.negative, kernel="elementwise/allocating")
    functions = [tf.exp, tf.math.log, tf.tanh, tf.sigmoid, tf.math.erf, tf.math.erfc, tf.math.rsqrt]
    functions += [tf.nn.softplus, lambda x: tf.pow(x, 1.7), lambda x: tf.cast(x, tf.int32)]
    functions += [lambda x: tf.random.uniform(x.shape)]
    for index, function in enumerate(functions):
        for count in sizes.FEW_LENGTHS:
            yield OpProbe(f"function/{index}", ((count,),), function)
    for count in sizes.FEW_LENGTHS:
        yield OpProbe("swish", ((count,),), lambda x: x * tf.sigmoid(x), fused=True)
        yield OpProbe("select", ((count,),), lambda x: tf.where(_mask(x.shape), x, 0.0))
    for table in sizes.tables():
        rows, columns = table
        yield OpProbe("row", (table, (columns,)), tf.add, chained=True)
        yield OpProbe("column", (table, (rows, 1)), tf.add, chained=True)
        yield OpProbe("bias", (table, (columns,)), tf.nn.bias_add, chained=True)
        yield OpProbe("outer", ((rows, 1), (columns,)), tf.add)
        yield OpProbe("reduce/inner", (table,), partial(tf.reduce_mean, axis=1))
        yield OpProbe("reduce/outer", (table,), partial(tf.reduce_mean, axis=0))
    for rows, columns in list(sizes.tables())[::2]:
        cube = (4, rows // 4, columns)
        yield OpProbe("broadcast", (cube, (4, 1, columns)), tf.add, chained=True)
        yield OpProbe("reduce/middle", (cube,), partial(tf.reduce_mean, axis=1))
        for axis in range(3):
            yield OpProbe(f"extreme/{axis}", (cube,), partial(tf.reduce_max, axis=axis))
    for table in [
        (8, 32),
        (200, 40),
        (1, 30_000),
        (30_000, 2),
        (1500, 128),
        (10_000, 49),
        (2000, 512),
    ]:
        yield OpProbe("softmax", (table,), tf.nn.softmax, chained=True)
    for count in sizes.FEW_LENGTHS[:5]:
        yield OpProbe("scan", ((4, count // 4),), partial(tf.argmax, axis=1))
    for table in [(20, 256), (100, 512)]:
        yield OpProbe("fourier", (table,), tf.signal.rfft)


def _mask(shape: Sequence[int]) -> Any:
    return tf.constant(True, shape=shape)


def _batch_norm(images: Any, scale: Any, training: bool, layout: str = "NHWC") -> Any:
    statistics = (None, None) if training else (scale, scale)
    return tf.compat.v1.nn.fused_batch_norm(
        images, scale, scale, *statistics, data_format=layout, is_training=training
    )[0]


def _pools(prefix: str = "") -> Iterator[OpProbe]:
    for images, window, stride in sizes.pooling_layers():
        for pool in (tf.nn.max_pool2d, tf.nn.avg_pool2d):
            build = partial(pool, ksize=window, strides=stride, padding="SAME")
            yield OpProbe(prefix + pool.__name__, (images,), build)


def _windows() -> Iterator[OpProbe]:
    yield from _pools()
    for images, *_ in sizes.pooling_layers():
        for training in (False, True):
            build = partial(_batch_norm, training=training)
            yield OpProbe(f"normalise/{training}", (images, images[-1:]), build, chained=True)
    for rows, width in [(8, 48), (40, 192), (160, 640), (3000, 100)]:
        build = partial(_batch_norm, training=True, layout="NCHW")
        yield OpProbe("normalise/rows", ((1, rows, width, 1), (rows,)), build, chained=True)
    for side, channels in [(16, 128), (56, 32), (112, 3)]:
        for method in ("bilinear", "nearest"):
            build = partial(tf.image.resize, size=(2 * side, 2 * side), method=method)
            yield OpProbe(method, ((1, side, side, channels),), build)


def _moves() -> Iterator[OpProbe]:
    for rows, columns in sizes.tables():
        cube, is_sampled = (4, rows // 4, columns), columns in (64, 256, 3, 768, 96, 384)
        yield OpProbe("transpose", (cube,), partial(tf.transpose, perm=[1, 0, 2]))
        yield OpProbe(
            "pad", ((1, *cube),), partial(tf.pad, paddings=[[0, 0], [0, 1], [1, 1], [0, 0]])
        )
        if not is_sampled:
            continue
        yield OpProbe("transpose", (cube,), partial(tf.transpose, perm=[0, 2, 1]))
        yield OpProbe("slice", ((4, rows // 4, 2 * columns),), lambda x: x[..., : x.shape[-1] // 2])
        halves = (rows // 2, 2 * columns)
        yield OpProbe("split", (halves,), lambda x: tf.split(x, 2, axis=1)[0])
        yield OpProbe("concat", ((rows // 2, columns),) * 2, lambda *parts: tf.concat(parts, 1))
        yield OpProbe("gather", ((rows, columns),), _gather)
    for count in sizes.FEW_LENGTHS:
        yield OpProbe("fill", ((),), partial(tf.fill, [count]))
        yield OpProbe("copy", ((count,),), lambda x: tf.raw_ops.DeepCopy(x=x))
        yield OpProbe("tile", ((count // 256, 1, 64),), partial(tf.tile, multiples=[1, 4, 1]))
        images = (1, 4, count // 256, 64)
        yield OpProbe("shuffle", (images,), partial(tf.nn.depth_to_space, block_size=2))


def _gather(table: Any) -> Any:
    rows = table.shape[0]
    return tf.gather(table, random.Random(0).sample(range(rows), rows))


def _compiled() -> Iterator[OpProbe]:
    def probes() -> Iterator[OpProbe]:
        for m, k, n in (*sizes.matrices(24), *sizes.projections()):
            yield OpProbe("xla/matmul", ((m, k), (k, n)), tf.matmul)
        for shapes in sizes.grouped_layers():
            yield OpProbe("xla/grouped", shapes, _conv)
        for images, weights in sizes.trained_grouped_layers():
            yield from _backprops("xla/grouped", "conv2d", images, weights, images, 1)
        for index, shapes in enumerate(sizes.depthwise_layers(8, 1e7)):
            yield OpProbe("xla/depthwise", shapes, partial(_depthwise, stride=1 + index % 2))
        for images, weights, stride in sizes.dense_layers(20, 6e8):
            yield OpProbe("xla/conv", (images, weights), partial(_conv, stride=stride))
        yield from _pointwise(12, "xla/pointwise")
        yield from _volumes("xla/conv/3d")
        for shapes in sizes.specks():
            yield OpProbe("xla/specks", shapes, _conv)
        for shapes in sizes.signal_layers():
            yield OpProbe("xla/signal", shapes, _conv)
        yield from _stems("xla/stem")
        for shapes in sizes.ladder((1, 2)):
            yield OpProbe(f"xla/ladder/{shapes[1][0]}", shapes, _conv)
        yield from _dense_gradients("xla/conv", 4)
        yield from _vector_products(sizes.VECTOR_PRODUCTS[1:11:2], "xla/")
        for b, m, k, n in sizes.stacks(8):
            yield OpProbe("xla/batched", ((b, m, k), (b, k, n)), tf.matmul)
        yield from _pools("xla/")
        for table in [(32, 64), (300, 128), (800, 384), (4000, 512)]:
            yield OpProbe("xla/loop", (table, table[1:]), lambda x, y: tf.nn.relu(x * y + y))
            yield OpProbe("xla/loop", (table, table[1:]), lambda x, y: tf.tanh(x * y + y) * x)
            yield OpProbe("xla/reduce", (table,), lambda x: tf.reduce_mean(x * x, 1))
            yield OpProbe("xla/softmax", (table,), tf.nn.softmax)
            build = partial(tf.transpose, perm=[1, 0, 2])
            yield OpProbe("xla/transpose", ((table[0], 4, table[1] // 4),), build)

    return (replace(probe, compiled=True) for probe in probes())
