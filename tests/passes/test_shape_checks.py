"""What the original rejects for its shape, the result rejects."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from tests.support import op_counts, placeholder, save_graph, weights

v1 = tf.compat.v1
ANY = None


class Case(NamedTuple):
    passes: str
    build: Callable
    declared: list
    accepted: list
    rejected: list


def batch(x):
    return tf.shape(x)[0]


def dense(x):
    return tf.tensordot(x, weights(4, 4), 1)


def tokens(x):
    return tf.reshape(x, [batch(x), 3, 4])


def keras_2_norm(x):
    rows = batch(x) * 3
    image = tf.reshape(x, [1, rows, 4, 1])
    ones, zeros = tf.fill([rows], 1.0), tf.fill([rows], 0.0)
    return tf.reshape(
        v1.nn.fused_batch_norm(image, ones, zeros, data_format="NCHW")[0], tf.shape(x)
    )


def depthwise(x, window, padding):
    return tf.nn.depthwise_conv2d(x, weights(window, window, 4, 1), [1] * 4, padding)


def groups(x):
    parts = enumerate(tf.split(x, [2, 2], 3))
    return tf.concat([tf.nn.conv2d(p, weights(1, 1, 2, 3, seed=i), 1, "SAME") for i, p in parts], 3)


def one(passes, build, declared, accepted, rejected):
    return Case(passes, build, [declared], [accepted], [rejected])


def listed(x):
    return tf.raw_ops.TensorListFromTensor(tensor=x, element_shape=[2])


def stacked(x, count):
    return tf.raw_ops.TensorListStack(
        input_handle=listed(x), element_shape=[2], element_dtype=tf.float32, num_elements=count
    )


FLAT = (ANY, ANY), (2, 12), (2, 24)
CASES = {
    "list's items": one("lower-lists", lambda x: stacked(x, -1), (ANY, ANY), (3, 2), (3, 4)),
    "list's length": one("lower-lists", lambda x: stacked(x, 3), (ANY, 2), (3, 2), (4, 2)),
    "flatten": one(
        "simplify", lambda x: tf.reshape(x, [batch(x), 12]), (ANY, ANY, 4), (2, 3, 4), (3, 1, 4)
    ),
    "tensordot of tokens": one("simplify", lambda x: dense(tokens(x)), *FLAT),
    "product of tokens": one("flatten-dense", lambda x: tokens(x) @ weights(4, 2), *FLAT),
    "pointwise convolution": one(
        "conv-to-matmul",
        lambda x: tf.nn.conv2d(tf.reshape(x, [batch(x), 1, 3, 4]), weights(1, 1, 4, 2), 1, "SAME"),
        *FLAT,
    ),
    "scale between reshapes": one(
        "fold-affine",
        lambda x: tf.reshape(tokens(x) * weights(4), [-1, 4]) @ weights(4, 2),
        *FLAT,
    ),
    "squeeze, reshape": one(
        "simplify",
        lambda x: tf.reshape(tf.squeeze(x, [1]), [-1, 2]),
        *[(ANY, ANY, 4), (2, 1, 4), (2, 3, 4)],
    ),
    "squeeze, expand": one(
        "simplify",
        lambda x: tf.expand_dims(tf.squeeze(x, [1]), 1),
        *[(ANY, ANY, 4), (2, 1, 4), (2, 3, 4)],
    ),
    "expand, squeeze": one(
        "simplify",
        lambda x: tf.squeeze(tf.expand_dims(x, 0), [2]),
        *[(ANY, ANY), (2, 1), (2, 3)],
    ),
    "ensured": one("simplify", lambda x: tf.ensure_shape(x, [ANY, 4]), (ANY, ANY), (2, 4), (1, 8)),
    "another's batch": Case(
        "simplify",
        lambda x, y: tf.reshape(x, [batch(y), 4]),
        *[[(ANY, 4), (ANY,)], [(2, 4), (2,)], [(2, 4), (3,)]],
    ),
    "computed size": one(
        "simplify",
        lambda x: tf.reshape(x, [batch(x) // 2 * 2, 4]),
        *[(ANY, 4), (2, 4), (3, 4)],
    ),
    "einsum": one(
        "flatten-dense",
        lambda x: tf.einsum("bc,cd->bd", x, weights(4, 3)),
        *[(ANY, ANY), (2, 4), (2, 8)],
    ),
    "two summed axes": one(
        "flatten-dense",
        lambda x: tf.einsum("bhc,hcd->bd", x, weights(2, 4, 3)),
        *[(ANY, ANY, ANY), (2, 2, 4), (2, 4, 2)],
    ),
    "batched product": one(
        "flatten-dense", lambda x: x @ weights(4, 3), (ANY, 2, ANY), (2, 2, 4), (2, 2, 8)
    ),
    "residual": Case(
        "flatten-dense",
        lambda x, y: tf.reshape(x @ weights(4, 4), [batch(y), 1, 4]) + y,
        *[[(ANY, 4), (ANY, 1, 4)], [(3, 4), (3, 1, 4)], [(1, 4), (3, 1, 4)]],
    ),
    "merged heads": one(
        "merge-products",
        lambda x: tf.concat(
            [
                tf.reshape(x, [-1, 4]) @ weights(4, 2),
                tf.reshape(x, [batch(x), 4]) @ weights(4, 2, seed=1),
            ],
            0,
        ),
        *[(ANY, ANY), (2, 4), (2, 8)],
    ),
    "positions": one(
        "narrow-tokens",
        lambda x: dense(dense(x) + weights(5, 4))[:, -1],
        *[(ANY, ANY, 4), (2, 5, 4), (2, 3, 4)],
    ),
    "tokens of a flat input": one(
        "narrow-tokens",
        lambda x: tf.reshape(tf.reshape(x, [-1, 4]) @ weights(4, 4), [batch(x), 3, 4])[:, 0],
        *[(ANY, ANY), (2, 12), (2, 24)],
    ),
    "no tokens": one(
        "narrow-tokens", lambda x: dense(x)[:, 0], (ANY, ANY, 4), (2, 3, 4), (2, 0, 4)
    ),
    "rows of a norm": one("layer-norm", keras_2_norm, (ANY, ANY, 4), (2, 3, 4), (2, 5, 4)),
    "bias": one(
        "fold-affine",
        lambda x: tf.reshape(tf.raw_ops.BiasAdd(value=x, bias=weights(4)), [-1, 8]) @ weights(8, 3),
        *[(ANY, ANY), (2, 4), (1, 8)],
    ),
    "channels": one(
        "unroll-depthwise",
        lambda x: depthwise(x, 3, "SAME"),
        *[(1, 4, 4, ANY), (1, 4, 4, 4), (1, 4, 4, 1)],
    ),
    "small image, unrolled": one(
        "unroll-depthwise",
        lambda x: depthwise(x, 5, "VALID"),
        *[(1, ANY, ANY, 4), (1, 5, 6, 4), (1, 6, 3, 4)],
    ),
    "small image, tiled": one(
        "winograd:min_channels=1",
        lambda x: tf.nn.conv2d(x, weights(3, 3, 4, 2), 1, "VALID"),
        *[(1, ANY, ANY, 4), (1, 3, 6, 4), (1, 1, 6, 4)],
    ),
    "groups": one("merge-groups", groups, (1, 2, 2, ANY), (1, 2, 2, 4), (1, 2, 2, 2)),
}


def call(path, shapes):
    with v1.Session(graph=tf.Graph()) as session:
        v1.import_graph_def(v1.GraphDef.FromString(path.read_bytes()), name="")
        return session.run("y:0", {f"x{i}:0": weights(*shape) for i, shape in enumerate(shapes)})


@pytest.mark.parametrize("kind", CASES)
def test_a_rejected_shape_stays_rejected(tmp_path, kind):
    case = CASES[kind]

    def build():
        inputs = [v1.placeholder(tf.float32, s, f"x{i}") for i, s in enumerate(case.declared)]
        tf.sin(case.build(*inputs), "y")

    before = save_graph(tmp_path / "before.pb", build)
    result = graphopt.rewrite(before, case.passes, outputs="y", verify=False)
    after = result.save(tmp_path / "after.pb")
    np.testing.assert_allclose(call(after, case.accepted), call(before, case.accepted), atol=1e-4)
    for path in (before, after):
        with pytest.raises(tf.errors.OpError):
            call(path, case.rejected)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: tf.reshape(tf.reshape(x, [tf.size(x) // 2, 2]), [-1, 4]),
        lambda x: tf.reshape(tf.reshape(x, [batch(x) * tf.shape(x)[1], 2, 2]), [-1, 4]),
        lambda x: tf.reshape(tf.reshape(x, [-1, 8]), [-1, 16]),
        lambda x: tf.reshape(tf.squeeze(x[..., None, :], [2]), [-1, 4]),
    ],
)
def test_a_check_that_is_sure_to_pass_or_is_repeated_goes(tmp_path, build):
    path = save_graph(tmp_path / "g.pb", lambda: tf.sin(build(placeholder(None, None, 4))))
    counts = op_counts(graphopt.rewrite(path, "simplify", verify=False).model)
    assert (counts["Reshape"], counts["Squeeze"], counts["Shape"]) == (1, 0, 0)


def test_a_check_that_grappler_skips_in_the_original_is_not_revived(tmp_path):
    before = save_graph(
        tmp_path / "before.pb",
        lambda: tf.sin(tf.reshape(tokens(placeholder(ANY, ANY, name="x0") * 1), [-1, 2]), "y"),
    )
    after = graphopt.rewrite(before, "simplify", verify=False).save(tmp_path / "after.pb")
    np.testing.assert_array_equal(call(after, [(2, 24)]), call(before, [(2, 24)]))
