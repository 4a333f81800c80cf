"""Every result runs under both oneDNN settings. A failure may abort, so a child runs them."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from tests.support import op_counts, save_model, weights

DEPTHWISE = "DepthwiseConv2dNative"
UNEVEN = [[0, 0], [2, 0], [1, 2], [0, 0]]
X = weights(2, 10, 12, 4)

CHILD = """
import pathlib, sys
import numpy as np, tensorflow as tf
folder = pathlib.Path(sys.argv[1])
x, outputs = np.load(folder / "x.npy"), {}
for path in sorted(folder.glob("*.out")):
    print(path.stem, file=sys.stderr, flush=True)
    outputs[path.stem] = tf.saved_model.load(str(path)).signatures["serving_default"](x=x)["y"]
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        meta = tf.compat.v1.saved_model.load(session, ["serve"], str(path))
        ends = meta.signature_def["serving_default"]
        feeds = {ends.inputs["x"].name: x}
        outputs[path.stem + ".v1"] = session.run(ends.outputs["y"].name, feeds)
np.savez(folder / "outputs.npz", **outputs)
"""


def depthwise(x, stride=1, padding=UNEVEN, multiplier=1):
    kernel = weights(3, 3, 4, multiplier)
    return tf.nn.depthwise_conv2d(x, kernel, [1, stride, stride, 1], padding)


def biased(x):
    return tf.nn.relu6(tf.nn.bias_add(x, weights(x.shape[-1])))


def normalised(x):
    scale, offset, mean, variance = (weights(x.shape[-1], seed=seed) for seed in range(4))
    norm = tf.compat.v1.nn.fused_batch_norm
    return norm(x, scale, offset, mean, variance**2, is_training=False)[0]


def grouped(x, per_group, padding="SAME"):
    return tf.nn.conv2d(x, weights(3, 3, per_group, 8), 1, padding)


def there_and_back(x):
    return tf.transpose(tf.transpose(x, [0, 3, 1, 2]), [0, 2, 3, 1])


def fan(x, channels, padding):
    pieces = enumerate(tf.split(x, 4 // channels, 3))
    return [tf.nn.conv2d(p, weights(3, 3, channels, 2, seed=i), 1, padding) for i, p in pieces]


def sampled(x):
    return tf.nn.conv2d(x, weights(1, 1, x.shape[-1], 3), 2, "VALID")


def dense(x, kernel):
    return tf.nn.conv2d(x, kernel, 1, "SAME")


EXAMPLES = {
    "padded": (
        "simplify fold-affine fold-pad",
        lambda x, _: depthwise(tf.pad(x, UNEVEN), 2, "VALID", 2) * weights(8) + weights(8, seed=1),
    ),
    "grouped": ("depthwise", lambda x, _: biased(grouped(x, 1, UNEVEN))),
    "strided": ("hoist-strides", lambda x, _: sampled(biased(depthwise(x, padding="SAME")))),
    "strided_groups": ("hoist-strides", lambda x, _: sampled(tf.tanh(grouped(x, 2)))),
    "folded": ("fold-affine", lambda x, _: normalised(depthwise(x))),
    "uncovered": ("simplify", lambda x, _: biased(there_and_back(tf.function(depthwise)(x)))),
    "merged": ("merge-convs", lambda x, _: biased(tf.concat(fan(x, 1, UNEVEN), 3))),
    "groups_bias": ("simplify", lambda x, _: biased(there_and_back(grouped(x, 2)))),
    "groups_norm": ("simplify", lambda x, _: normalised(there_and_back(grouped(x, 2)))),
    "factors": ("freeze", lambda x, k: -(weights(6) * (dense(x, k) * 1.5) * weights(6, seed=1))),
    "divisors": ("freeze", lambda x, k: tf.tanh(dense(x, k) / 3.0 / (weights(6) + 4) * 0.7 / 2.0)),
}


def saved(path, build, kernel):
    return save_model(path, lambda x: {"y": build(x, kernel)}, [None, None, None, 4], kernel=kernel)


@pytest.fixture(scope="module")
def rewritten(tmp_path_factory):
    """The folder of results, and what op-by-op execution gives for each example."""
    folder, expected = tmp_path_factory.mktemp("hazards"), {}
    kernel = tf.Variable(weights(3, 3, 4, 6))
    np.save(folder / "x.npy", X)
    for name, (passes, build) in EXAMPLES.items():
        path = saved(folder / name, build, kernel)
        result = graphopt.rewrite(path, passes.split(), output=f"{path}.out", verify=False)
        assert any(report.applied for report in result.passes), name
        expected[name] = build(tf.constant(X), kernel)
    return folder, expected


@pytest.mark.parametrize("onednn", ["1", "0"])
def test_results_run_under_either_setting_in_both_loaders(rewritten, onednn):
    folder, expected = rewritten
    environment = {**os.environ, "TF_ENABLE_ONEDNN_OPTS": onednn}
    command = [sys.executable, "-c", CHILD, folder]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    with np.load(folder / "outputs.npz") as outputs:
        for name, want in expected.items():
            for key in (name, f"{name}.v1"):
                np.testing.assert_allclose(outputs[key], want, 1e-4, 1e-4, err_msg=key)


@pytest.mark.parametrize(("size", "padding", "pads"), [(8, "SAME", 0), (None, "VALID", 1)])
def test_same_padding_is_preferred_where_it_is_equal(tmp_path, size, padding, pads):
    def serve(x):
        return tf.nn.conv2d(x, weights(3, 3, 1, 4), 2, [[0, 0], [0, 1], [0, 1], [0, 0]])

    path = save_model(tmp_path / "model", serve, [None, size, size, 4])
    model = graphopt.rewrite(path, "depthwise", verify=False).model
    found = {n.attr("padding") for graph in model.program.graphs for n in graph.find(DEPTHWISE)}
    assert (found, op_counts(model)["Pad"]) == ({padding}, pads)
