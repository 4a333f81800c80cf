"""The ops that a converter lacks or writes poorly, and the options of the formats."""

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf

import graphopt
from graphopt.ir.attrs import encode
from tests.porting.test_export import RUNTIMES, exported, onnx_ops
from tests.support import placeholder, run, save_graph, save_model, weights

pytestmark = pytest.mark.usefixtures("in_process")


def assert_agrees(path, model, atol=1e-5, **feeds):
    got = run(path, **feeds)
    for name, want in run(model, **feeds).items():
        np.testing.assert_allclose(got[name], want, atol=atol, err_msg=name)


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    layers, tokens = keras.layers, keras.Input((None,), dtype="int32")
    x = layers.Embedding(20, 6, mask_zero=True, embeddings_initializer="he_normal")(tokens)
    both = layers.Bidirectional(layers.LSTM(5, return_sequences=True, bias_initializer="normal"))(x)
    every, state = layers.GRU(3, return_sequences=True, return_state=True)(
        x, initial_state=x[:, 0, :3]
    )
    net = keras.Model(
        tokens, {"both": both, "every": every, "state": state, "last": layers.GRU(2)(x)}
    )
    path, spec = tmp_path_factory.mktemp("masked") / "m", tf.TensorSpec([None, None], tf.int32)
    return save_model(path, lambda tokens: net(tokens), spec, kept=[v.value for v in net.variables])


@pytest.mark.parametrize("target", RUNTIMES)
def test_masked_layers_agree_under_any_mask(masked, tmp_path, target):
    path = exported(masked, target, tmp_path)
    assert_agrees(path, masked, tokens=np.int32([[0, 0, 3, 5], [1, 0, 8, 0], [0, 0, 0, 0]]))
    assert_agrees(path, masked, tokens=np.int32([[0, 0]]))
    assert target != "onnx" or [onnx_ops(path)[op] for op in ("LSTM", "GRU", "Loop")] == [2, 2, 0]


@pytest.mark.parametrize("target", RUNTIMES)
def test_resizing_with_each_filter(tmp_path, target):
    def serve(x):
        methods = ["bilinear", "bicubic", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"]
        found = {m: tf.image.resize(x, (5, 13), m, antialias=True) for m in methods}
        moved = tf.raw_ops.ScaleAndTranslate(
            images=x, size=[6, 6], scale=[0.5, 1.5], translation=[1.2, -3.0], kernel_type="box"
        )
        return found | {"plain": tf.image.resize(x, (4, 4), "lanczos3"), "moved": moved}

    model = save_model(tmp_path / "m", serve, [None, None, None, 2])
    path = graphopt.export(model, target, tmp_path / "o", verify=False).output
    for shape in [(1, 20, 9, 2), (2, 7, 31, 2)]:
        assert_agrees(path, model, x=weights(*shape))


def test_tflite_pools_volumes(tmp_path):
    def serve(x):
        pools = tf.nn.max_pool3d, tf.nn.avg_pool3d
        return [
            pool(x, (3, 2, 2), (2, 1, 2), padding)
            for pool in pools
            for padding in ("SAME", "VALID")
        ]

    exported(save_model(tmp_path / "m", serve, [None, None, 5, 7, 2]), "tflite", tmp_path)


@pytest.mark.parametrize(("kinds", "total", "pads"), [(1, 48, False), (3, 5, False), (1, 99, True)])
def test_tflite_suppresses_boxes_class_by_class(tmp_path, kinds, total, pads):
    def serve(corners, scores):
        boxes = tf.concat([corners, corners + 0.5 * tf.cast(corners < 0.2, tf.float32)], -1)
        found = tf.image.combined_non_max_suppression(boxes, scores, 4, total, 0.3, 0.6, pads)
        return found._asdict()

    model = save_model(tmp_path / "m", serve, [None, 12, kinds, 2], [None, 12, 3])
    path = graphopt.export(model, "tflite", tmp_path / "o", verify=False).output
    for batch in (1, 3):
        assert_agrees(
            path, model, corners=weights(batch, 12, kinds, 2) / 4, scores=weights(batch, 12, 3)
        )


def test_a_grouped_3d_convolution_stays_whole_in_onnx(tmp_path):
    kernel = weights(3, 3, 3, 1, 6)
    convolve = tf.function(
        lambda x: tf.nn.conv3d(x, kernel, [1, 1, 2, 2, 1], "SAME"), jit_compile=True
    )
    model = save_model(tmp_path / "m", lambda x: convolve(x), [None, None, None, None, 6])
    assert (
        onnx_ops(exported(model, "onnx", tmp_path, inputs={"x": weights(1, 4, 6, 7, 6)}))["Conv"]
        == 1
    )


@pytest.mark.parametrize(("target", "dtype"), [("tflite", "float16"), ("onnx", "bfloat16")])
def test_half_precision_is_widened(tmp_path, target, dtype):
    kernel = tf.Variable(tf.cast(weights(4, 3), dtype))
    serve = lambda x: tf.cast(tf.nn.softmax(tf.cast(x, dtype) @ kernel), tf.float32)  # noqa: E731
    exported(save_model(tmp_path / "m", serve, [None, 4], kernel=kernel), target, tmp_path)


@pytest.fixture(scope="module")
def normed(tmp_path_factory):
    def serve(x):
        x = tf.nn.conv2d(x, weights(3, 3, 2, 40), 1, "SAME")
        mean, variance = tf.nn.moments(x, [3], keepdims=True)
        x = tf.nn.batch_normalization(x, mean, variance, weights(40), weights(40, seed=1), 1e-5)
        return {"y": tf.reduce_mean(x, [1, 2]) @ weights(40, 30)}

    return save_model(tmp_path_factory.mktemp("normed") / "m", serve, [None, 5, 6, 2])


@pytest.mark.parametrize("opset", [11, 13, 18, 21])
def test_the_opset_is_the_one_asked_for(normed, tmp_path, opset):
    model = onnx.load(exported(normed, "onnx", tmp_path, opset=opset))
    onnx.checker.check_model(model)
    assert [each.version for each in model.opset_import] == [opset]


def test_nchw_inputs_need_no_transpose_before_the_convolution(normed, tmp_path, cli):
    assert cli("export", normed, "--to", "onnx", "--nchw", "-o", tmp_path / "o.onnx").code == 0
    found = graphopt.inspect(tmp_path / "o.onnx")
    assert (found.works, found.signatures[""].inputs["x"].shape) == (True, (None, 2, 5, 6))
    assert (found.ops["Conv"], onnx.load(tmp_path / "o.onnx").graph.node[0].op_type) == (1, "Conv")


def test_external_data_is_replaced_in_the_working_directory(normed, tmp_path, monkeypatch):
    monkeypatch.setattr("graphopt.targets.onnx.assembly.MAX_EMBEDDED_ONNX_BYTES", 1000)
    monkeypatch.chdir(tmp_path)
    sizes = []
    for _ in range(2):
        graphopt.export(normed, "onnx", "m.onnx", force=True)
        sizes.append((tmp_path / "m.onnx.data").stat().st_size)
    assert sizes[0] == sizes[1]


def test_tflite_takes_what_only_old_or_optimised_graphs_hold(tmp_path):
    def build():
        x = placeholder(6, 4)
        attrs = {"num_args": 1, "fused_ops": ["BiasAdd", "Relu"]}
        fused = tf.compat.v1.get_default_graph().create_op(
            "_FusedMatMul",
            [x, tf.constant(weights(4, 4)), tf.constant(weights(4))],
            name="fused",
            attrs={name: encode(value) for name, value in attrs.items()},
        )
        boxes = fused.outputs[0]
        tf.raw_ops.NonMaxSuppressionV2(
            boxes=boxes, scores=x[:, 0], max_output_size=4, iou_threshold=0.1
        )

    exported(save_graph(tmp_path / "g.pb", build), "tflite", tmp_path)
