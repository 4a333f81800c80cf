"""Ops that real models use, and the values on which converters get them wrong.

A case is a function whose parameters name the inputs that it reads.
"""

import inspect
import itertools
from functools import partial

import numpy as np
import tensorflow as tf

from tests.support import weights

ops = tf.raw_ops
SIZES = [(3, 7, 9), (2, 4, 6), (2, 13, 5)]
"""Rows, columns (also an image's height), and an image's width."""


def inputs(rows, columns, width):
    rng = np.random.default_rng(columns)

    def cycle(dtype, *values, shape=(rows, columns)):
        return np.resize(np.array(values, dtype), shape)

    return {
        "x": cycle("f", -2.5, 0.5, 1.5, -0.5, 0, 2.5, -7, 6, 0.3, -1e-4, 300, -200, 6, -1, 1),
        "y": cycle("f", 2, -2, 0.1, 3, -1.5, 2.5, -0.7, 7),
        "holes": cycle("f", 0, 2, -3, 0, 0, 0.5),
        "nan": cycle("f", 1, np.nan, np.inf, -2, -np.inf, 0, 3, np.nan, -1),
        "smooth": rng.standard_normal((rows, columns)).astype("f"),
        "ties": cycle("f", 1, 3, 3, -1, 0, 1, 3, 0),
        "i": cycle("int32", -7, 7, -6, 0, 5, -1, 2**24 + 1, -(2**30) - 3, 12, -13, 1),
        "j": cycle("int32", 2, -2, 3, 5, -3, 1, -1, 4),
        "big": cycle("int64", 2**53 + 1, -(2**53) - 3, -7, 2**31 + 5, 3, 2**40, -(2**33), 2**32),
        "ids": cycle("int32", 0, -1, 3, 4, -5, 2, 9, 1, -4),
        "picks": cycle("int32", 1, 0, 1, 3, 3, 2),
        "groups": cycle("int32", 3, 0, -1, 3, shape=columns),
        "runs": np.sort(cycle("int32", 0, 3, 1, 1, shape=columns)),
        "bytes_": cycle("uint8", 0, 255, 128, 7, 200),
        "image": rng.standard_normal((rows - 1, columns, width, 4)).astype("f"),
        "boxes": cycle(
            "f",
            *(0.1, 0.2, 0.8, 0.7, 0, 0, 1, 1, -0.2, 0.1, 0.63, 1.3, 0.9, 0.85, 0.2, 0.1),
            *(0.12, 0.2, 0.8, 0.72),
            shape=(columns, 4),
        ),
    }


def spec(name, is_dynamic):
    array = inputs(*SIZES[0])[name]
    fixed = array.shape[-1:] if name in ("image", "boxes") else ()
    shape = (None,) * (array.ndim - len(fixed)) + fixed if is_dynamic else array.shape
    return tf.TensorSpec(shape, array.dtype, name)


def reads(case):
    parameters = inspect.signature(case).parameters.values()
    return [p.name for p in parameters if p.default is p.empty]


def call(case, tensors):
    """The case's outputs, as a flat list."""
    return tf.nest.flatten(case(**{name: tensors[name] for name in reads(case)}))


def family(name, function, **choices):
    """A case for each combination of the choices."""
    return {
        "-".join(map(str, [name, *values])).replace(" ", ""): partial(
            function, **dict(zip(choices, values, strict=True))
        )
        for values in itertools.product(*choices.values())
    }


def long(x):
    return tf.cast(x, tf.int64)


def small(i):
    return tf.clip_by_value(i, -20, 20)


def raw(op, *operands, **attrs):
    names = inspect.signature(getattr(ops, op)).parameters
    return getattr(ops, op)(**dict(zip(names, operands, strict=False)), **attrs)


def resized(image, op, mode, size):
    size = tf.shape(image)[1:3] * 2 if size == "double" else size
    return raw(op, image, size, **({mode: True} if mode else {}))


def cropped(image, boxes, method, size):
    owners = tf.range(tf.shape(boxes)[0]) % tf.shape(image)[0]
    return tf.image.crop_and_resize(image, boxes, owners, size, method, extrapolation_value=0.5)


def quantised(smooth, x, span, bits, narrow):
    fake = partial(tf.quantization.fake_quant_with_min_max_args, num_bits=bits, narrow_range=narrow)
    return fake(smooth * 2, *span), fake(x, *span)


def volume(image):
    return tf.stack([image, -image, image * 2], 1)


def transposed_convolution(image, window, padding, extra):
    batch, height, width, _ = tf.unstack(tf.shape(image))
    grow = window - 2 + extra if padding == "VALID" else -extra
    shape = [batch, height * 2 + grow, width * 2 + grow, 3]
    return tf.nn.conv2d_transpose(image, weights(window, window, 3, 4), shape, 2, padding)


STEPS = {
    "softmax": lambda y: (tf.nn.softmax(y), tf.nn.log_softmax(y, 2)),
    "split": lambda y: (tf.split(y, 2, -1), tf.split(y, [1, -1], 1), tf.unstack(y, axis=3)),
    "pad": lambda y: tf.pad(y, [[0, 0], [1, 0], [0, 2], [1, 1]], "REFLECT"),
    "arg": lambda y: (tf.argmax(y, -1), tf.argmin(y, 1)),
    "mean": lambda y: tf.reduce_mean(y, [1, 2]),
    "reduce": lambda y: (tf.reduce_sum(y, [-3, 0]), tf.reduce_max(y, -1, keepdims=True)),
    "reduce-one": lambda y: tf.reduce_sum(y, 2),
    "tile": lambda y: tf.tile(y, [1, 2, 1, 3]),
    "slice": lambda y: y[:, 1:, ::-2, 1:3],
    "index": lambda y: y[:, 0, :, -1],
    "squeeze": lambda y: tf.squeeze(y[:, :1], 1),
    "expand": lambda y: tf.expand_dims(y, 2),
    "broadcast": lambda y: (y + y[0, 0], y[0, :, :, :1] * y, y - y[0, 0, 0]),
    "add-row": lambda y: y[:, :, :3] + weights(3, 1),
    "scale-row": lambda y: y[:, :, :4] * weights(4, 1),
    "concat": lambda y: tf.concat([y, tf.tanh(y)], -2),
    "prelu": lambda y: tf.nn.relu(y) - weights(4) * tf.nn.relu(-y),
    "clip": lambda y: tf.minimum(tf.maximum(y, weights(4)), 0.5),
    "select": lambda y: tf.where(y > 0, y, tf.exp(y)),
    "shape": lambda y: tf.reshape(y, [-1, tf.shape(y)[2]]),
}


def after_convolution(image, step):
    """tf2onnx moves the transposes around a convolution through what follows it."""
    return STEPS[step](tf.nn.conv2d(image, weights(3, 3, 4, 4), 1, "SAME"))


def scores(boxes):
    return tf.sin(tf.cast(tf.range(tf.shape(boxes)[0]), tf.float32) * 2) * 0.5 + 0.5


UNARY = (
    "Abs Neg Sign Round Rint Floor Ceil Relu Relu6 Elu Selu Softplus Softsign Sigmoid Tanh Erf "
    "Square Sqrt Rsqrt Log Log1p Exp Expm1 Reciprocal Sin Cos Atan Asinh Softmax LogSoftmax"
)
UNARY_OF_NAN = (
    "IsNan IsInf IsFinite Sign Relu Relu6 Abs Round Tanh Sigmoid Softplus ZerosLike Exp Expm1 Log "
    "Log1p Elu Selu Sqrt Rsqrt"
)
BINARY_OF_NAN = (
    "Maximum Minimum Less LessEqual Greater GreaterEqual Equal NotEqual DivNoNan MulNoNan Xdivy "
    "Xlogy Xlog1py"
)
DIVISIONS = "FloorDiv FloorMod Div TruncateDiv TruncateMod Mod"
BOTH = (False, True)
PADDINGS = ("SAME", "VALID")

CASES = {
    **family("unary", lambda x, op: raw(op, x), op=UNARY.split()),
    **family(
        "nan",
        lambda nan, op: raw(op, nan),
        op=UNARY_OF_NAN.split(),
    ),
    **family(
        "nan",
        lambda nan, holes, op: (raw(op, nan, holes), raw(op, holes, nan)),
        op=BINARY_OF_NAN.split(),
    ),
    "nan-filled": lambda nan, x: tf.where(tf.math.is_finite(nan), nan, x),
    "nan-zeroed": lambda nan: tf.where(tf.math.is_nan(nan), 0.0, nan),
    "nan-zeroed-v1": lambda nan: ops.Select(condition=nan > 0, x=nan, y=tf.zeros_like(nan)),
    "nan-clip": lambda nan: tf.clip_by_value(nan, -1.0, 2.0),
    "nan-bool": lambda nan: tf.cast(nan, tf.bool),
    "nan-not-less": lambda nan: tf.logical_not(nan < 1.0),
    "masked-logits": lambda x, holes: tf.nn.softmax(tf.where(holes > 1, -np.inf, x)),
    "guarded-log": lambda x: tf.where(x > 0, tf.math.log(x), x),
    **family("int32", lambda i, j, op: raw(op, i, j), op=DIVISIONS.split()),
    **family(
        "int64",
        lambda big, j, op: raw(op, big, long(j)),
        op=f"{DIVISIONS} Maximum Minimum AddV2 Sub Mul Less GreaterEqual".split(),
    ),
    **family("int64", lambda big, op: raw(op, big), op=["Abs", "Neg", "Sign"]),
    **family("int32", lambda i, op: raw(op, i), op=["Abs", "Neg", "Sign", "Relu", "Round"]),
    **family(
        "float",
        lambda x, y, op: raw(op, x, y),
        op=["FloorDiv", "FloorMod", "Mod", "TruncateDiv", "Atan2", "Pow", "SquaredDifference"],
    ),
    **family("zeros", lambda x, holes, op: raw(op, x, holes), op=["DivNoNan", "Atan2", "Pow"]),
    "by-constants": lambda i, big: (i // 4, i % 4, i // -3, i % -3, big // 1000, big % 1000003),
    "of-bytes": lambda bytes_: (bytes_ // 7, tf.maximum(bytes_, 9)),
    "of-sizes": lambda x: (-tf.shape(x) % 4, (tf.shape(x) - 5) // 2, tf.shape(x) // 2),
    "powers": lambda x: (x**2.0, x**3.0, x**-1.0, x**0.5, x**0.0, 2.0 ** (x / 9)),
    "int-powers": lambda j: (j**3, long(j + 4) ** 15, tf.square(j * 5001)),
    "int64-equal": lambda big: (tf.equal(big, 2**53), tf.not_equal(big, 0)),
    "int-clip": lambda i, big: (tf.clip_by_value(i, -9, 2**25), tf.clip_by_value(big, -9, 2**54)),
    "int-where": lambda big, i, x: (tf.where(x > 0, big, 3), tf.where(x > 0, 1, i)),
    "shifts": lambda i, picks: (raw("RightShift", i, picks), raw("LeftShift", small(i), picks)),
    "casts": lambda x, i: (tf.cast(x, tf.int32), tf.cast(x, tf.bool), tf.cast(i, tf.uint8)),
    "round-trips": lambda x, big: (
        tf.cast(tf.cast(x, tf.int32), tf.float32),
        tf.cast(tf.cast(x, tf.bool), tf.float32),
        long(tf.cast(big, tf.int32)),
    ),
    **family("leaky", lambda x, alpha: tf.nn.leaky_relu(x, alpha), alpha=[0.1, 1.5, -0.5]),
    **family("max-of", lambda x, alpha: tf.maximum(x * alpha, x), alpha=[0.1, 1.5, -0.5]),
    "thresholded": lambda x: (x * tf.cast(x > 0.5, tf.float32), x * tf.cast(x > -1, tf.float32)),
    **family(
        "reduce",
        lambda x, op, axis: raw(op, x, tf.constant(axis, tf.int32)),
        op=["Sum", "Mean", "Max", "Prod"],
        axis=[-1, [0, -1], []],
    ),
    **family("reduce-int32", lambda i, op: raw(op, i, 0), op=["Sum", "Mean", "Max", "Min"]),
    **family("reduce-int64", lambda big, op: raw(op, big, 1), op=["Sum", "Max", "Min"]),
    **family("reduce-nan", lambda nan, op: raw(op, nan, 1), op=["Sum", "Max", "Min"]),
    "reduce-infinite": lambda x: tf.reduce_max(tf.where(x > 100, x, -np.inf), 0),
    "reduce-empty": lambda x: (tf.reduce_sum(x[:, :0], 1), tf.reduce_max(x[:, :0], 1)),
    **family(
        "truth",
        lambda x, op, axis: raw(op, x > 0, tf.constant(axis, tf.int32)),
        op=["All", "Any"],
        axis=[0, -1, []],
    ),
    "logsumexp": lambda x: tf.reduce_logsumexp(x, -1),
    "l2-normalize": lambda holes: tf.math.l2_normalize(holes, 0),
    **family(
        "running",
        lambda y, op, exclusive, reverse: raw(op, y, -1, exclusive=exclusive, reverse=reverse),
        op=["Cumsum", "Cumprod"],
        exclusive=BOTH,
        reverse=BOTH,
    ),
    "running-ints": lambda big, i: (tf.cumsum(big, 1), tf.cumsum(i, 0)),
    "running-zeros": lambda holes: tf.math.cumprod(holes[:, 1:], 1),
    **family(
        "arg",
        lambda ties, op, axis: raw(op, ties, axis, output_type=tf.int32),
        op=["ArgMax", "ArgMin"],
        axis=[0, -1],
    ),
    "arg-ints": lambda i: tf.argmax(i % 2 + 2**25, 1),
    "arg-int64": lambda big: tf.argmax(big, 1),
    "arg-bool": lambda x: tf.argmax(x > 0, 1),
    "arg-nan": lambda nan: tf.argmax(nan, 1),
    "top-k": lambda ties: tuple(tf.math.top_k(ties, 3)),
    "top-k-ints": lambda i: tuple(tf.math.top_k(i, 2)),
    "sort": lambda ties: (tf.sort(ties), tf.argsort(ties, 0, "DESCENDING", stable=True)),
    "unique": lambda ids: tuple(tf.unique(ids[0] % 3)),
    "unique-counts": lambda picks: tuple(tf.unique_with_counts(picks[0])),
    "bincount": lambda picks: tf.math.bincount(picks, minlength=2, maxlength=3),
    **family("one-hot", lambda ids, axis: tf.one_hot(ids, 4, 2.0, -1.0, axis), axis=[-1, 0, 1]),
    "one-hot-ints": lambda ids: tf.one_hot(long(ids), 4, dtype=tf.int32),
    "one-hot-scalar": lambda ids: tf.one_hot(ids[0, 1], 4),
    "select-rows": lambda x, y: ops.Select(condition=x[:, 1] > 0, x=x, y=y),
    "select-broadcast": lambda x, y: tf.where(x[:1] > 0, y[:, :1], 2.0),
    "select-bools": lambda x, y: tf.where(x > 0, y > 0, x < -1),
    "where": lambda holes: (tf.where(holes > 0), tf.boolean_mask(holes, holes[0] < 1, axis=1)),
    "gather": lambda x, picks: (tf.gather(x, picks, axis=-1), tf.gather(x, picks[0, 0])),
    "gather-batch": lambda x, picks: tf.gather(x, picks[:, :3], batch_dims=1),
    "gather-batch-apart": lambda image: tf.gather(
        image, tf.argmax(image[:, :3, 0], 2), axis=2, batch_dims=1
    ),
    "gather-nd": lambda x, picks: tf.gather_nd(x, picks[:1, :2]),
    **family(
        "scatter",
        lambda x, y, picks, op: raw(op, tf.transpose(x), picks[0, :, None], tf.transpose(y)),
        op=["TensorScatterAdd", "TensorScatterSub", "TensorScatterMax", "TensorScatterMin"],
    ),
    "scatter-update": lambda nan, y: tf.tensor_scatter_nd_update(nan, [[0, 1], [1, 2]], y[0, :2]),
    "scatter-twice": lambda x: tf.tensor_scatter_nd_update(x, [[1], [1]], x[:2] * 2),
    "scatter-nd": lambda y, picks: tf.scatter_nd(picks[0, :, None], y[0], [5]),
    **family(
        "segments",
        lambda y, groups, op: raw(f"UnsortedSegment{op}", tf.transpose(y), groups, 5),
        op=["Sum", "Max", "Min", "Prod"],
    ),
    "segments-2d": lambda y, picks: tf.math.unsorted_segment_sum(y, picks, 5),
    **family(
        "runs",
        lambda y, runs, op: raw(f"Segment{op}", tf.transpose(y), runs),
        op=["Sum", "Mean", "Max", "Min", "Prod"],
    ),
    **family(
        "bags",
        lambda y, picks, runs, op: raw(f"SparseSegment{op}", tf.transpose(y), picks[0], runs),
        op=["Sum", "Mean", "SqrtN"],
    ),
    "partition": lambda x, picks: tf.dynamic_partition(x[0], picks[0], 4),
    "stitch": lambda x: tf.dynamic_stitch([[0, 2], [1, 2]], [x[0, :2], x[1, :2]]),
    "sparse-to-dense": lambda y: raw("SparseToDense", [[0, 1], [2, 0]], [3, 2], y[0, :2], -1.0),
    **family(
        "slice",
        lambda x, index: x[index],
        index=[
            np.s_[:, ::-1],
            np.s_[:, -2::-2],
            np.s_[:, 5:0:-2],
            np.s_[:, :1:-1],
            np.s_[::-1, -1],
            np.s_[-1, 1::3],
            np.s_[..., None, -3:],
            np.s_[None, :, -100:100],
            np.s_[:, 3:1],
            np.s_[:, 100:-100:-1],
            np.s_[:, -100::-1],
            np.s_[:, :-1],
            np.s_[:, :0],
            np.s_[-2, ..., None],
        ],
    ),
    "slice-computed": lambda x, j: (x[:, j[0, 1] :], x[:, : j[0, 1]], x[:, j[0, 1] + 1]),
    "slice-computed-back": lambda x, j: (x[:, j[0, 0] :: -1], x[:, : j[0, 0] - 3 : -1]),
    "slice-computed-step": lambda x, j: x[:, :: j[0, 1]],
    "slice-to-end": lambda x, j: (tf.slice(x, [1, 1], [-1, 2]), tf.slice(x, [0, j[0, 0]], [1, -1])),
    "split": lambda x: tf.split(x, [1, -1, 2], -1),
    "stack": lambda x, y: (
        tf.stack([x, y], -2),
        tf.unstack(x[:, :2], 2, -1),
        tf.concat([x, y], -1),
    ),
    "reverse": lambda x: (tf.reverse(x, [-1]), tf.reverse(x, [0, 1])),
    "reverse-sequence": lambda x, picks: tf.reverse_sequence(x, picks[:, 1], 1, 0),
    **family("roll", lambda x, shift: tf.roll(x, shift, -1), shift=[2, -3, 17, -17, 0]),
    "roll-computed": lambda x, j: tf.roll(x, [j[0, 1], j[0, 3] * 3], [0, 1]),
    "tile": lambda x: (tf.tile(x, [2, 1]), tf.repeat(x, 2, 1), tf.broadcast_to(x[0], tf.shape(x))),
    "reshape-by-other": lambda x, y: tf.reshape(tf.reshape(x, [-1, 1]), [tf.shape(y)[0], -1]),
    "floor-by-constant": lambda picks: tf.cast(picks * 41, tf.float32) // 41,
    "in-a-loop": lambda i, j: tf.while_loop(
        lambda n, _: n < 2, lambda n, v: (n + 1, v // j + v % 3), (0, i)
    )[1],
    "squeeze": lambda x: (tf.squeeze(x[:, None, :, None], [-1, 1]), tf.expand_dims(x, -2)),
    "range": lambda j, y: (tf.range(9, j[0, 1], j[0, 1]), tf.range(0.0, y[0, 0], 0.3)),
    "fill": lambda big, x: tf.fill(tf.shape(x), big[0, 0]),
    "sequence-mask": lambda ids: tf.sequence_mask(ids[0], 5),
    **family(
        "pad", lambda x, mode: tf.pad(x, [[1, 0], [2, 3]], mode), mode=["REFLECT", "SYMMETRIC"]
    ),
    "pad-ints": lambda i, big: [tf.pad(v, [[1, 0], [0, 2]], constant_values=-3) for v in (i, big)],
    "pad-infinite": lambda x: tf.pad(x, [[1, 0], [0, 2]], constant_values=-np.inf),
    **family(
        "band",
        lambda nan, lower, upper: tf.linalg.band_part(nan, lower, upper),
        lower=[-1, 1],
        upper=[-1, 0],
    ),
    "diagonals": lambda x: (tf.linalg.diag(x), tf.linalg.diag_part(x), tf.eye(tf.shape(x)[1])),
    "set-diagonal": lambda nan, y: tf.linalg.set_diag(nan, y[:, 0]),
    "int-product": lambda j: tf.matmul(j * 3001, j * 1001, transpose_b=True),
    "scaled-product": lambda x, y: 0.5 * tf.matmul(x, y, transpose_a=True) + 2.0 * x[0],
    "einsum": lambda x, y: (tf.einsum("ab,cb->ca", x, y), tf.einsum("...b,...b->...", x, y)),
    "cross-entropy": lambda x, picks: tf.nn.sparse_softmax_cross_entropy_with_logits(
        picks[:, 0], x
    ),
    **family(
        "resize",
        resized,
        op=["ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic"],
        mode=["", "align_corners", "half_pixel_centers"],
        size=[(5, 3), (1, 14), "double"],
    ),
    **family(
        "resize",
        resized,
        op=["ResizeArea"],
        mode=["", "align_corners"],
        size=[(5, 3), (1, 14), "double"],
    ),
    "resize-large": lambda image: [
        tf.image.resize(image, (size, size + 1), method)
        for method in ("nearest", "bilinear")
        for size in (21, 31, 41, 57, 61)
    ],
    "resize-one-row": lambda image: [
        resized(image[:, :1], op, "align_corners", (4, 5)) for op in ("ResizeArea", "ResizeBicubic")
    ],
    "resize-missing": lambda nan: tf.image.resize(tf.sin(nan)[None, ..., None], (3, 5), "area"),
    "resize-bytes": lambda bytes_: resized(bytes_[None, ..., None], "ResizeBilinear", "", (4, 5)),
    "resize-labels": lambda i: tf.image.resize(i[None, ..., None], (4, 5), "nearest"),
    **family("crop", cropped, method=["bilinear", "nearest"], size=[(4, 3), (1, 1)]),
    **family(
        "pool",
        lambda image, op, window, stride, padding: raw(
            op, image, [1, window, window, 1], [1, stride, stride, 1], padding
        ),
        op=["AvgPool", "MaxPool"],
        window=[1, 2, 3],
        stride=[1, 3],
        padding=["SAME"],
    ),
    "pool-padded": lambda image: [
        pool(tf.pad(image, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 2, "VALID")
        for pool in (tf.nn.max_pool2d, tf.nn.avg_pool2d)
    ],
    "pool-explicit": lambda image: tf.nn.max_pool2d(image, 3, 2, [[0, 0], [1, 2], [0, 1], [0, 0]]),
    "pool-channels": lambda image: tf.nn.max_pool2d(image, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"),
    "pool-argmax": lambda image: tuple(tf.nn.max_pool_with_argmax(image, 2, 2, "SAME")),
    "pool-3d": lambda image: [
        pool(volume(image), 2, 2, "SAME") for pool in (tf.nn.max_pool3d, tf.nn.avg_pool3d)
    ],
    **family(
        "conv",
        lambda image, window, stride: tf.nn.conv2d(
            image, weights(window, window, 4, 3), stride, "SAME"
        ),
        window=[1, 2, 3],
        stride=[1, 2, 4],
    ),
    **family(
        "conv-dilated",
        lambda image, stride: tf.nn.conv2d(image, weights(2, 3, 4, 3), stride, "SAME", dilations=3),
        stride=[1, 2],
    ),
    "conv-dilated-groups": lambda image: tf.nn.conv2d(
        image, weights(3, 3, 1, 4), 1, "SAME", dilations=2
    ),
    **family(
        "conv-atrous",
        lambda image, padding: tf.nn.atrous_conv2d(image, weights(2, 2, 4, 3), 3, padding),
        padding=PADDINGS,
    ),
    **family(
        "conv-spread",
        lambda image, window, padding: [
            tf.nn.convolution(image, weights(*window, 4, 2), padding=padding, dilations=2),
            tf.nn.depthwise_conv2d(
                image, weights(*window, 4, 1), [1] * 4, padding, dilations=[2, 2]
            ),
            tf.nn.conv2d(image, weights(*window, 1, 4), 1, padding, dilations=2),
        ],
        window=[(1, 3), (2, 1)],
        padding=PADDINGS,
    ),
    "conv-padded-twice": lambda image: (
        padded := tf.pad(image, [[0, 0], [1, 2], [2, 0], [0, 0]]),
        tf.nn.conv2d(padded, weights(3, 3, 4, 2), 1, [[0, 0], [0, 1], [1, 1], [0, 0]]),
    ),
    **family("after-conv", after_convolution, step=STEPS),
    "conv-causal": lambda image: tf.nn.convolution(
        tf.pad(image[:, 0], [[0, 0], [4, 0], [0, 0]]), weights(3, 4, 2), dilations=2
    ),
    "conv-after-pad": lambda image: [
        tf.nn.conv2d(
            tf.pad(image, [[0, 0], [1, 2], [2, 0], [0, 0]], mode, fill), weights(3, 3, 4, 2), 2, to
        )
        for mode, fill, to in [
            ("CONSTANT", 0, "SAME"),
            ("CONSTANT", 2, "VALID"),
            ("REFLECT", 0, "VALID"),
        ]
    ],
    "conv-depthwise": lambda image: tf.nn.depthwise_conv2d(
        image, weights(3, 2, 4, 2), [1, 2, 2, 1], "SAME"
    ),
    "conv-3d": lambda image: tf.nn.conv3d(
        volume(image), weights(2, 3, 2, 4, 3), [1, 2, 2, 1, 1], "SAME"
    ),
    **family("deconv", transposed_convolution, window=[1, 2, 3], padding=PADDINGS, extra=[0, 1]),
    **family(
        "patches",
        lambda image, padding: tf.image.extract_patches(
            image, [1, 2, 3, 1], [1, 2, 1, 1], [1, 2, 1, 1], padding
        ),
        padding=PADDINGS,
    ),
    **family(
        "lrn",
        lambda image, radius, beta: tf.nn.lrn(image, radius, 2.0, 0.3, beta),
        radius=[1, 5],
        beta=[0.5, 0.75],
    ),
    "channels-after-lowering": lambda image, j: tf.nn.depthwise_conv2d(
        tf.slice(tf.image.resize(image, (6, 5), "area"), [0, j[0, 0], 0, 1], [-1, -1, -1, 2]),
        weights(2, 2, 2, 2),
        [1] * 4,
        "SAME",
    ),
    "depth-to-space": lambda image: tf.nn.depth_to_space(tf.concat([image, image * 2], 3), 2),
    "space-to-depth": lambda image: tf.nn.space_to_depth(image[:, :4, :4], 2),
    "space-to-batch": lambda image: tf.space_to_batch(image[:, :3, :4], [2, 3], [[1, 0], [0, 2]]),
    "batch-statistics": lambda image: tf.compat.v1.nn.fused_batch_norm(
        image, weights(4), weights(4, seed=1)
    )[0],
    "channel-softmax": lambda image: tf.nn.softmax(image, 1),
    "colours": lambda image: [
        tf.image.adjust_contrast(image, 1.7),
        tf.image.adjust_saturation(tf.sigmoid(image[..., :3]), 1.6),
        tf.image.adjust_hue(tf.sigmoid(image[..., :3]), -0.3),
    ],
    "nms": lambda boxes: tf.image.non_max_suppression(boxes, scores(boxes), 4, 0.5, 0.2),
    "nms-soft": lambda boxes: tf.image.non_max_suppression_with_scores(
        boxes, scores(boxes), 4, 0.5, 0.2, 0.5
    ),
    "nms-padded": lambda boxes: tuple(
        raw("NonMaxSuppressionV4", boxes, scores(boxes), 9, 0.5, 0.2, pad_to_max_output_size=True)
    ),
    **family(
        "fake-quant",
        quantised,
        span=[(-3.0, 3.0), (0.1, 6.0), (-1.0, 126.5)],
        bits=[4, 8],
        narrow=BOTH,
    ),
    "fake-quant-vars": lambda x: tf.quantization.fake_quant_with_min_max_vars(x, -3.0, 3.0),
    "quantize-dequantize-axis": lambda smooth: tf.quantization.quantize_and_dequantize_v2(
        smooth[:2], [0.0, 0], [0.0, 0], num_bits=4, round_mode="HALF_UP", axis=0
    ),
    "fake-quant-channels": lambda image: tf.quantization.fake_quant_with_min_max_vars_per_channel(
        image, [-1.0, 0, -2, 0], [1.0, 2, 0, 0], narrow_range=True
    ),
    "fake-quant-symmetric": lambda x, y: tf.quantization.fake_quant_with_min_max_vars(
        x, -y[0, 3], y[0, 3]
    ),
    "fake-quant-computed": lambda smooth: tf.quantization.fake_quant_with_min_max_vars(
        smooth, tf.reduce_min(smooth), tf.reduce_max(smooth)
    ),
    **family(
        "quantize-dequantize",
        lambda smooth, signed, narrow: raw(
            "QuantizeAndDequantizeV2",
            smooth,
            -1.0 * signed,
            1.5,
            signed_input=signed,
            range_given=True,
            narrow_range=narrow,
        ),
        signed=BOTH,
        narrow=BOTH,
    ),
}
