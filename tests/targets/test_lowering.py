"""Exports give TensorFlow's outputs on the values and sizes that converters get wrong."""

import functools
import re

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from tests.porting.test_export import exported, onnx_ops
from tests.support import placeholder, run, save_graph, save_model, weights
from tests.targets import awkward

pytestmark = pytest.mark.usefixtures("in_process")

# The converter refuses these by name, for their op, their dtype or a dynamic size.
REFUSED = {
    "onnx": "nms-soft",
    "tflite": r"nms-soft|unary-(Atan|Asinh)|(int64|float)-(Truncate)?Mod|by-constants"
    r"|int64-(\w*Div|Abs|Sign)"
    r"|of-bytes|int-powers|shifts|running-(Cumprod.*|zeros)|arg-int64|unique-counts|bincount"
    r"|scatter-TensorScatter(Sub|Max|Min)|runs-(?!Sum).*|bags-.*|partition|stitch|roll-.*|diagonals"
    r"|int-product|einsum|resize-labels|pool-(explicit|argmax|3d)|patches-.*|colours",
}
# One graph for each group. tf2onnx's time grows with the square of a graph's outputs.
GROUPS = [tuple(awkward.CASES)[start : start + 16] for start in range(0, len(awkward.CASES), 16)]


def outputs_of(names, tensors):
    return {
        f"{name} {index}": output
        for name in names
        for index, output in enumerate(awkward.call(awkward.CASES[name], tensors))
    }


@functools.cache
def expected(group, sizes):
    tensors = {name: tf.constant(array) for name, array in awkward.inputs(*sizes).items()}
    return {key: value.numpy() for key, value in outputs_of(group, tensors).items()}


def agrees(got, want):
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    if want.dtype.kind == "f":
        return np.allclose(got, want, rtol=1e-4, atol=1e-5, equal_nan=True)
    return np.array_equal(got, want)


@pytest.mark.parametrize("group", GROUPS, ids=[group[0] for group in GROUPS])
@pytest.mark.parametrize("is_dynamic", [False, True], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("target", REFUSED)
def test_awkward_values_give_tensorflows_outputs(tmp_path, target, is_dynamic, group):
    names = [name for name in group if not re.fullmatch(REFUSED[target], name)]
    read = {key for name in names for key in awkward.reads(awkward.CASES[name])}
    outputs = {}

    def build():
        specs = [awkward.spec(key, is_dynamic) for key in sorted(read)]
        tensors = {s.name: placeholder(*s.shape, name=s.name, dtype=s.dtype) for s in specs}
        for key, output in outputs_of(names, tensors).items():
            outputs[key] = tf.identity(output, "output").op.name

    model = graphopt.load(save_graph(tmp_path / "g.pb", build), outputs=list(outputs.values()))
    path = graphopt.export(model, target, tmp_path / f"result.{target}", verify=False).output
    for sizes in awkward.SIZES if is_dynamic else awkward.SIZES[:1]:
        got = run(path, **{k: array for k, array in awkward.inputs(*sizes).items() if k in read})
        want = expected(group, sizes)
        assert [key for key, name in outputs.items() if not agrees(got[name], want[key])] == []


@pytest.mark.parametrize("target", REFUSED)
def test_a_network_trained_for_quantisation_keeps_every_level(tmp_path, target):
    """Its kernels are large enough to reach the converter with their quantisers."""
    first, second = tf.Variable(weights(3, 3, 4, 6) / 4), tf.Variable(weights(294, 1000) / 16)
    level = tf.quantization.fake_quant_with_min_max_vars

    def network(x):
        reach = tf.reduce_max(tf.abs(first), [0, 1, 2])
        kernel = tf.quantization.fake_quant_with_min_max_vars_per_channel(
            first, -reach, reach, narrow_range=True
        )
        x = tf.nn.conv2d(level(x, -2.0, 2.5), kernel, 1, "VALID") + weights(6)
        x = tf.reshape(level(tf.nn.relu(x), 0.0, 4.0), [-1, 294])
        return {"y": x @ level(second, -0.2, 0.2, narrow_range=True)}

    model = save_model(tmp_path / "model", network, [None, 9, 9, 4], first=first, second=second)
    path = graphopt.export(model, target, tmp_path / f"result.{target}", verify=False).output
    x = weights(2, 9, 9, 4)
    np.testing.assert_allclose(run(path, x=x)["y"], network(x)["y"], atol=5e-5)


PRODUCTS = {
    "dense": lambda x: tf.reshape(x, [-1, 4]) @ weights(4, 3),
    "batched": lambda x: x @ weights(4, 3),
    "convolution": lambda x: tf.nn.conv2d(x, weights(1, 1, 4, 3), 1, "VALID"),
}


@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize("mean", [-122.33, [47.6, -122.33, 8.1, 90]], ids=["one", "for each"])
@pytest.mark.parametrize("target", REFUSED)
def test_a_large_mean_stays_out_of_the_bias(tmp_path, target, mean, product):
    def serve(x):
        centred = x - mean if product != "batched" else x + -np.float32(mean)
        return {"y": PRODUCTS[product](centred / 0.002) + weights(3)}

    model = save_model(tmp_path / "model", serve, [2, 2, 2, 4])
    path = graphopt.export(model, target, tmp_path / f"result.{target}", verify=False).output
    x = np.float32(mean) + 0.002 * weights(2, 2, 2, 4)
    np.testing.assert_allclose(run(path, x=x)["y"], serve(tf.constant(x))["y"], atol=2e-5)


@pytest.mark.parametrize("target", REFUSED)
def test_inspect_and_export_agree_on_what_is_spelled_out(tmp_path, target):
    def serve(x):
        return tf.math.expm1(tf.image.resize(x, (5, 4), "area"))

    model = save_model(tmp_path / "model", serve, [1, None, None, 3])
    assert graphopt.inspect(model, target).blockers == []
    exported(model, target, tmp_path, inputs={"x": weights(1, 11, 14, 3)})


@pytest.mark.parametrize("target", REFUSED)
def test_inspect_and_export_agree_on_what_is_refused(tmp_path, target):
    model = save_model(tmp_path / "model", awkward.CASES["nms-soft"], [None, 4])
    (blocker,) = graphopt.inspect(model, target).blockers
    assert (blocker.op, "soft_nms_sigma" in blocker.reason) == ("NonMaxSuppressionV5", True)
    with pytest.raises(graphopt.CheckError, match=r"NonMaxSuppressionV5.*soft_nms_sigma"):
        graphopt.export(model, target, tmp_path / "result", verify=False)


def test_what_the_converter_gets_right_stays_cheap(tmp_path):
    def serve(x):
        doubled = tf.image.resize(x, tf.shape(x)[1:3] * 2, "nearest")
        features = tf.nn.conv2d(doubled, weights(3, 3, 3, 4), 2, "SAME")
        return tf.reduce_max(features, 3), tf.shape(x)[1] // 2

    model = save_model(tmp_path / "model", serve, [None, None, None, 3])
    counts = onnx_ops(graphopt.export(model, "onnx", tmp_path / "m.onnx", verify=False).output)
    assert [counts[op] for op in ("Resize", "Mod", "IsNaN", "Pad")] == [1, 0, 0, 0]
