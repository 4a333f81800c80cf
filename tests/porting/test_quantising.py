import json

import numpy as np
import onnx
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import graphopt
from graphopt.measure.hosts import Host
from graphopt.targets.openvino import library
from graphopt.targets.openvino.branching import without_fixed_copy
from tests import quantised
from tests.support import run, save_model, weights

TARGETS = ["onnx", "tflite", "openvino"]
SUFFIXES = {"onnx": ".onnx", "tflite": ".tflite", "openvino": ".xml"}
IMAGES = weights(150, 8, 8, 3)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return quantised.convolutional(tmp_path_factory.mktemp("network") / "model")


def exported(model, target, tmp_path, **options):
    """Verification of the float file has tests of its own."""
    path = tmp_path / f"result{SUFFIXES[target]}"
    return graphopt.export(model, target, path, force=True, **{"verify": False} | options)


def error(model, result, x):
    expected, actual = (run(each, x=x)["y"] for each in (model, result.output))
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def weight_bytes(result):
    return graphopt.inspect(result.output).constant_bytes


@pytest.fixture(autouse=True)
def here(in_process, monkeypatch):
    monkeypatch.setattr("graphopt.api.export_steps.WorkerHost", Host)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("scheme", "share"), [("int8", 0.3), ("dynamic", 0.35), ("float16", 0.52)])
def test_each_scheme_is_small_and_near(network, tmp_path, target, scheme, share):
    result = exported(network, target, tmp_path, quantize=scheme, data=IMAGES)
    assert weight_bytes(result) < share * 4 * graphopt.inspect(network).parameters
    assert 1e-5 < error(network, result, weights(5, 8, 8, 3)) < 0.06
    assert "quantized" in [caveat.kind for caveat in result.caveats]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("scheme", ["int8", "dynamic"])
def test_tables_and_loops_are_quantised(tmp_path, target, scheme):
    model = quantised.generator(tmp_path / "model")
    ids = np.random.default_rng(0).integers(0, 300, (60, 6), np.int32)
    result = exported(model, target, tmp_path, quantize=scheme, data=[ids, ids[:, :2]])
    assert weight_bytes(result) < 0.33 * 4 * graphopt.inspect(model).parameters
    assert error(model, result, ids[:3, :4]) < 0.1


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("scheme", ["int8", "dynamic"])
def test_a_table_can_stay_in_float(tmp_path, target, scheme):
    """One large row leaves the others few levels."""
    rows = weights(300, 64) * np.where(np.arange(300) == 0, 300, 1).astype(np.float32)[:, None]
    table, kernel = tf.Variable(rows), tf.Variable(weights(64, 64))

    def serve(x):
        with tf.name_scope("table"):
            found = tf.gather(table, x)
        return {"y": tf.tanh(tf.reshape(found, [-1, 64]) / 8) @ kernel}

    spec = tf.TensorSpec([None, 3], tf.int32)
    model = save_model(tmp_path / "model", serve, spec, table=table, kernel=kernel)
    ids = np.random.default_rng(0).integers(1, 300, (60, 3), np.int32)
    mixed = exported(model, target, tmp_path, quantize=scheme, data=ids, keep_float=["table"])
    assert 1e-4 < error(model, mixed, ids) < 0.05


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("scheme", ["int8", "dynamic"])
def test_a_layer_can_stay_in_float(tmp_path, target, scheme):
    model, x = quantised.dense_stack(tmp_path / "model", outlier=2, depth=4), weights(200, 96)
    plain = exported(model, target, tmp_path, quantize=scheme, data=x)
    assert error(model, plain, x) > 0.5
    mixed = exported(model, target, tmp_path, quantize=scheme, data=x, keep_float=["layer_2"])
    assert error(model, mixed, x) < 0.1 and len(mixed.quantization.keep_float) == 1
    assert weight_bytes(mixed) < 0.5 * 4 * graphopt.inspect(model).parameters


@pytest.mark.parametrize("scheme", ["int8", "dynamic"])
def test_signed_onnx_weights_cannot_saturate(tmp_path, scheme):
    model = quantised.dense_stack(tmp_path / "model", depth=2)
    result = exported(model, "onnx", tmp_path, quantize=scheme, data=weights(20, 96))
    arrays = map(onnx.numpy_helper.to_array, onnx.load(result.output).graph.initializer)
    largest = [np.abs(a.astype(int)).max() for a in arrays if a.dtype == np.int8 and a.ndim == 2]
    assert len(largest) == 2 and max(largest) * 255 * 2 < 2**15


def test_openvino_keeps_products_of_two_activations_in_float(tmp_path):
    def serve(x):
        queries, keys = (x @ (weights(96, 96, seed=n) / 10) for n in (0, 1))
        return {"y": tf.matmul(queries, keys, transpose_b=True)}

    model = save_model(tmp_path / "m", serve, [None, 5, 96])
    result = exported(model, "openvino", tmp_path, quantize="int8", data=weights(20, 5, 96))
    read = library.imported().Core().read_model(str(result.output))
    *dense, attention = (
        {value.get_node().get_type_name() for value in op.input_values()}
        for op in without_fixed_copy(read).get_ordered_ops()
        if op.get_type_name() == "MatMul"
    )
    assert dense and all("FakeQuantize" in each for each in dense)
    assert "FakeQuantize" not in attention


def test_a_layer_has_the_same_name_in_every_conversion(tmp_path):
    def serve(x):
        for index in range(2):
            with tf.name_scope(f"layer_{index}"):
                x = tf.nn.relu(tf.nn.bias_add(x @ weights(96, 96, seed=index), weights(96)))
        return {"y": x}

    model, kept = save_model(tmp_path / "m", serve, [1, 96]), ("layer_1",)
    for _ in range(2):
        result = exported(model, "onnx", tmp_path, quantize="dynamic", keep_float=kept)
        kept = result.quantization.keep_float
        assert len(kept) == 1 and 4 * 96**2 < weight_bytes(result) < 6 * 96**2


def test_a_loss_is_measured_behind_surgery_and_never_hidden_by_it(tmp_path):
    first, second = held = [tf.Variable(weights(8, 32)), tf.Variable(weights(32, 8))]
    model = save_model(
        tmp_path / "m", lambda x: tf.nn.relu(x @ first) @ second, [None, 8], held=held
    )
    passes = ["mlp-ratio:ratio=1", "rename:x=given"]
    guard = {"data": weights(300, 8), "max_drop": 0.01, "verify": True}
    with pytest.raises(graphopt.InputError, match="cannot show what mlp-ratio loses"):
        exported(model, "onnx", tmp_path, passes=passes, **guard)
    with pytest.raises(graphopt.VerificationError, match=r"on 240 example.*The limit is 0\.01"):
        exported(model, "onnx", tmp_path, passes=passes[::-1], **guard)
    assert "needs fine-tuning" in " ".join(
        exported(model, "onnx", tmp_path, passes=passes).warnings
    )


def tensor_types(path):
    return {info["dtype"] for info in Interpreter(str(path)).get_tensor_details()}


def test_an_integer_only_file_has_no_float(network, tmp_path, cli):
    np.savez(data := tmp_path / "data.npz", IMAGES)
    flags = ["--to", "tflite", "--quantize", "int8", "--integer-only", "--data", data]
    report = json.loads(cli("export", network, *flags, "-o", tmp_path / "m.tflite", "--json").out)
    assert tensor_types(report["output"]) == {np.int8, np.int32}
    assert report["signature"]["inputs"]["x"]["dtype"] == "int8"
    quality = report["verification"]["quality"]
    assert quality["examples"] == 120 and 0 < quality["drop"] < 0.05
    assert graphopt.verify(network, report["output"], data=IMAGES[:9], max_drop=0.05).ok


def test_integer_outputs_are_scaled_where_the_inputs_are_ids(tmp_path):
    table, ids = weights(300, 96), np.arange(40, dtype=np.int32)[:, None]
    spec = tf.TensorSpec([None, 1], tf.int32)
    model = save_model(tmp_path / "m", lambda x: tf.gather(table, x[:, 0]) @ weights(96, 96), spec)
    result = exported(model, "tflite", tmp_path, quantize="int8", data=ids, integer_only=True)
    assert graphopt.verify(model, result.output, data=ids, max_drop=0.1).ok


def test_an_op_without_an_integer_form_is_named(tmp_path):
    model = save_model(tmp_path / "m", lambda x: tf.atan2(x @ weights(96, 96), x), [None, 96])
    with pytest.raises(graphopt.CheckError, match=r"ATAN2.*no integer form"):
        exported(model, "tflite", tmp_path, quantize="int8", data=weights(9, 96), integer_only=True)


@pytest.mark.parametrize("target", TARGETS)
def test_trained_ranges_need_no_data(tmp_path, target):
    kernel, fake = tf.Variable(weights(96, 96) / 10), tf.quantization.fake_quant_with_min_max_vars

    def serve(x):
        product = fake(x, -1.0, 1.5) @ fake(kernel, -0.2, 0.2, narrow_range=True)
        return {"y": fake(product, -2.0, 2.0)}

    model = save_model(tmp_path / "m", serve, [None, 96], kernel=kernel)
    only = {"integer_only": target == "tflite"}
    result = exported(model, target, tmp_path, quantize="int8", **only)
    assert weight_bytes(result) < 0.3 * 4 * 96 * 96
    # Any other range would not clip these inputs, or the weights, as the model does.
    assert graphopt.verify(model, result.output, data=3 * weights(20, 96), max_drop=0.01).ok


def test_a_drop_over_the_limit_writes_nothing(tmp_path, cli):
    model = quantised.dense_stack(tmp_path / "model", outlier=1, depth=2)
    np.savez(data := tmp_path / "data.npz", x=weights(40, 96))
    flags = ["--to", "onnx", "--quantize", "dynamic", "-o", (path := tmp_path / "m.onnx")]
    refused = cli("export", model, *flags, "--data", data, "--max-drop", 0.05)
    assert refused.code == 1 and "graphopt optimize" in refused.out and not path.exists()
    unguarded = cli("export", model, *flags).out
    assert "Verified before quantising" in unguarded and "No limit was checked" in unguarded
    assert "Size: " in unguarded


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("onnx", {"quantize": "int8"}, "needs examples"),
        ("onnx", {"quantize": "int4"}, "no scheme int4"),
        ("onnx", {"quantize": "int8", "integer_only": True}, "does not apply to onnx"),
        ("onnx", {"quantize": "dynamic", "keep_float": ["thrid"]}, "nearest: .*third"),
        ("onnx", {"quantize": "float16", "keep_float": ["third"]}, "Leave out --keep-float"),
        ("tflite", {"integer_only": True}, "Add --quantize"),
        ("tflite", {"max_drop": 0.1}, "needs examples"),
        ("tflite", {"quantize": "int8", "data": IMAGES[:1]}, "2 separate parts"),
    ],
)
def test_bad_options(network, tmp_path, target, options, message):
    with pytest.raises(graphopt.InputError, match=message):
        exported(network, target, tmp_path, **options)
