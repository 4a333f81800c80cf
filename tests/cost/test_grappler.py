"""The mirror against TensorFlow's own estimator."""

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tensorflow.core.protobuf import device_properties_pb2
from tensorflow.python.grappler import cluster, item

from graphopt.analysis import op_kinds
from graphopt.cost import Device, grappler

raw = tf.raw_ops
# The estimator reports whole microseconds, so its device does one op or byte in each.
RATE = 1e6
DEVICE = Device("unit", "rough", 1, [(1, 1)], 1, 0, 0, grappler_ops=RATE, grappler_bandwidth=RATE)


def source(*shape, dtype=tf.float32):
    """Grappler forgets a placeholder's sizes, but not those of a random tensor."""
    values = raw.RandomUniform(shape=shape, dtype=tf.float32)
    return values if dtype == tf.float32 else tf.cast(values, dtype)


def variable(*shape):
    return raw.VarHandleOp(dtype=tf.float32, shape=shape)


def conv(op, images, weights, stride=1, padding="SAME", **more):
    strides = [1, stride, stride, 1]
    return op(
        input=source(*images), filter=source(*weights), strides=strides, padding=padding, **more
    )


def conv_gradient(op, images, weights, result, stride=1):
    how = {"out_backprop": source(*result), "strides": [1, stride, stride, 1], "padding": "SAME"}
    if "input" in op.__name__:
        return op(input_sizes=images, filter=source(*weights), **how)
    return op(input=source(*images), filter_sizes=weights, **how)


def pool(op, window, stride, padding):
    function = tf.nn.max_pool2d if op == "MaxPool" else tf.nn.avg_pool2d
    return function(source(2, 13, 11, 5), window, stride, padding)


def batch_norm(op, training):
    x, *rest = source(2, 5, 7, 3), *(source(3) for _ in range(4))
    named = dict(zip(("scale", "offset", "mean", "variance"), rest, strict=True))
    return op(x=x, **named, is_training=training)[0]


def elementwise(op):
    dtype = tf.bool if op.startswith("Logical") else tf.float32
    if op == "Cast":
        return tf.cast(source(3, 5, 7), tf.float16)
    if op == "BiasAdd":
        return tf.nn.bias_add(source(3, 5, 7), source(7))
    if op.startswith("Select"):
        return getattr(raw, op)(condition=source(3, 5, dtype=tf.bool), **select_arguments(op))
    if op in op_kinds.REDUCTIONS:
        dtype = tf.bool if op.startswith("A") else dtype
        return getattr(raw, op)(input=source(3, 5, 7, dtype=dtype), axis=[1])
    graph = tf.compat.v1.get_default_graph()
    arity = len(graph.op_def_for_type(op).input_arg)
    dtype = (
        tf.int32 if op.startswith(("TruncateDiv", "Bitwise", "Invert", "Left", "Right")) else dtype
    )
    shapes = [(3, 5, 7), (3, 5, 7) if op.endswith(("Grad", "ApproximateEqual")) else (5, 1)]
    operands = [source(*shape, dtype=dtype) for shape in shapes[:arity]]
    return graph.create_op(op, operands).outputs[0]


def select_arguments(op):
    return dict(zip("xy" if op == "Select" else "te", (source(3, 5), source(3, 5)), strict=True))


ELEMENTWISE = op_kinds.ELEMENTWISE | op_kinds.REDUCTIONS | grappler.PER_ELEMENT.keys()
CASES = {
    **{op: lambda op=op: elementwise(op) for op in sorted(ELEMENTWISE)},
    "conv": lambda: conv(raw.Conv2D, (2, 9, 11, 4), (3, 5, 4, 6), 2),
    "conv valid": lambda: conv(raw.Conv2D, (2, 9, 11, 4), (3, 5, 4, 6), 2, "VALID"),
    "conv grouped": lambda: conv(raw.Conv2D, (1, 8, 8, 8), (3, 3, 2, 12)),
    "conv of depth 1": lambda: conv(raw.Conv2D, (1, 8, 8, 8), (3, 3, 1, 8)),
    "conv dilated": lambda: conv(
        raw.Conv2D, (1, 12, 12, 4), (3, 3, 4, 6), 1, "VALID", dilations=[1, 2, 2, 1]
    ),
    "conv explicit": lambda: conv(
        raw.Conv2D,
        (1, 8, 8, 4),
        (3, 3, 4, 6),
        1,
        "EXPLICIT",
        explicit_paddings=[0, 0, 3, 3, 2, 2, 0, 0],
    ),
    "conv NCHW": lambda: conv(raw.Conv2D, (2, 4, 9, 11), (3, 5, 4, 6), data_format="NCHW"),
    "depthwise": lambda: conv(raw.DepthwiseConv2dNative, (2, 9, 9, 4), (3, 3, 4, 2), 2),
    **{
        op.__name__: lambda op=op, channels=channels: conv_gradient(
            op, (2, 8, 8, 4), (3, 3, 4, 2), (2, 4, 4, channels), 2
        )
        for op, channels in [
            (raw.Conv2DBackpropInput, 2),
            (raw.Conv2DBackpropFilter, 2),
            (raw.DepthwiseConv2dNativeBackpropInput, 8),
            (raw.DepthwiseConv2dNativeBackpropFilter, 8),
        ]
    },
    "conv 3-D": lambda: tf.nn.conv3d(source(1, 4, 4, 4, 2), source(2, 2, 2, 2, 3), [1] * 5, "SAME"),
    "matmul": lambda: tf.matmul(source(7, 5), source(3, 7), transpose_a=True, transpose_b=True),
    "batch matmul": lambda: raw.BatchMatMul(x=source(2, 3, 5), y=source(2, 5, 7)),
    "batch matmul V2": lambda: raw.BatchMatMulV2(
        x=source(4, 2, 3, 5), y=source(1, 7, 5), adj_y=True
    ),
    "batch matmul V3": lambda: raw.BatchMatMulV3(
        x=source(2, 3, 5), y=source(5, 7), Tout=tf.float32
    ),
    "einsum": lambda: raw.Einsum(
        inputs=[source(2, 3, 5), source(2, 7, 5)], equation="bik,bjk->bij"
    ),
    "einsum sum": lambda: raw.Einsum(inputs=[source(2, 3, 5), source(5, 7)], equation="bik,kj->bj"),
    "einsum ellipsis": lambda: raw.Einsum(
        inputs=[source(2, 3), source(3, 7)], equation="...k,kj->...j"
    ),
    **{
        f"{op} {window} {stride} {padding}": lambda how=(op, window, stride, padding): pool(*how)
        for op in ("MaxPool", "AvgPool")
        for window, stride, padding in [
            (3, 2, "SAME"),
            (2, 1, "VALID"),
            (1, 2, "SAME"),
            (2, 3, "VALID"),
        ]
    },
    "batch norm": lambda: batch_norm(raw.FusedBatchNorm, False),
    "batch norm training": lambda: batch_norm(raw.FusedBatchNorm, True),
    "batch norm V3": lambda: batch_norm(raw.FusedBatchNormV3, False),
    "softmax": lambda: tf.nn.softmax(source(3, 5, 7)),
    "gather": lambda: raw.Gather(params=source(50, 7), indices=[3, 1, 4]),
    "gather V2": lambda: raw.GatherV2(params=source(5, 50, 7), indices=[3, 1, 4], axis=1),
    "resource gather": lambda: raw.ResourceGather(
        resource=variable(50, 7), indices=[3], dtype=tf.float32
    ),
    "slice": lambda: tf.slice(source(9, 8, 7), [1, 2, 3], [4, 4, 4]),
    "strided slice": lambda: source(9, 8, 7)[1:, ::2],
    "add n": lambda: tf.add_n([source(5, 7) for _ in range(3)]),
    "pad": lambda: tf.pad(source(5, 7), [[1, 1], [2, 2]]),
    "transpose": lambda: tf.transpose(source(5, 7)),
    "concat": lambda: tf.concat([source(5, 7), source(5, 3)], 1),
    "split": lambda: tf.split(source(6, 7), 2)[0],
    "pack": lambda: tf.stack([source(5, 7), source(5, 7)]),
    "squeeze": lambda: tf.squeeze(source(5, 1, 7)),
    "tile": lambda: tf.tile(source(5, 7), [2, 3]),
    "fill": lambda: raw.Fill(dims=[5, 7], value=1.0),
    "reshape": lambda: tf.reshape(source(5, 7), [35]),
    "stop gradient": lambda: tf.stop_gradient(source(5, 7)),
    "bitcast": lambda: tf.bitcast(source(5, 7), tf.int32),
    "shape": lambda: raw.Shape(input=source(5, 7)),
    "read": lambda: raw.ReadVariableOp(resource=variable(5, 7), dtype=tf.float32),
}


@pytest.fixture(scope="module")
def compare(cost):
    device = device_properties_pb2.NamedDevice(name="/job:localhost/replica:0/task:0/device:CPU:0")
    properties = device.properties
    properties.type, properties.num_cores, properties.frequency = "CPU", 1, 1
    properties.bandwidth = 1000

    def both(build):
        with tf.Graph().as_default() as graph:
            result = build().op
            graph.add_to_collection("train_op", result)
            meta = tf.compat.v1.train.export_meta_graph(graph=graph)
        virtual = cluster.Cluster(devices=[device], disable_detailed_stats=False)
        performances, _, _ = virtual.MeasureCosts(item.Item(meta))
        virtual.Shutdown()
        real = next(p for p in performances if p.node == result.name)
        estimate = cost(build, DEVICE, time_model="grappler")
        ours = next(op for op in estimate.ops if op.name == result.name)
        assert ours.predicted_seconds == pytest.approx((ours.flops + ours.bytes) / RATE, abs=1e-8)
        return (ours.flops, ours.bytes), (real.compute_time // 1000, real.memory_time // 1000)

    return both


@pytest.mark.parametrize("case", CASES)
def test_ops_and_bytes_equal_tensorflows(compare, case):
    ours, real = compare(CASES[case])
    assert ours == real


@given(*[st.integers(3, 12)] * 2, *[st.integers(1, 3)] * 4, st.sampled_from(["SAME", "VALID"]))
def test_any_convolution(compare, height, width, window, stride, depth, groups, padding):
    images, weights = (2, height, width, depth * groups), (window, 2, depth, 2 * groups)
    ours, real = compare(lambda: conv(raw.Conv2D, images, weights, stride, padding))
    assert ours == real


def test_a_loop_counts_once(cost):
    def build():
        body = lambda i, x: (i + 1, x @ x)  # noqa: E731
        return tf.while_loop(lambda i, _: i < 9, body, [0, source(4, 4)])[1]

    product = next(op for op in cost(build, time_model="grappler").ops if op.op == "MatMul")
    assert (product.flops, product.macs) == (2 * 64, 9 * 64)
