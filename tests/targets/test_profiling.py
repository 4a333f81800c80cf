"""Converted files under their runtimes' profilers."""

import json
from collections import Counter

import pytest
import tensorflow as tf

import graphopt
from graphopt.measure.hosts import Host, WorkerHost
from graphopt.targets import Target, find_target
from tests.support import save_model, weights

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture(autouse=True)
def without_workers(monkeypatch):
    monkeypatch.setattr("graphopt.measure.timing.arena._timing_host", Host)
    monkeypatch.setattr("graphopt.measure.timing.profiling._TIMED_SECONDS", 0)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    def serve(x):
        for seed, layer in enumerate(["first", "second"]):
            with tf.name_scope(layer):
                x = tf.nn.conv2d(x, weights(3, 3, 16, 16, seed=seed), 1, "SAME")
                x = tf.nn.bias_add(x, weights(16, seed=seed))
            with tf.name_scope(f"{layer}_activation"):
                x = tf.nn.relu(x)
        with tf.name_scope("pool"):
            return tf.nn.max_pool2d(x, 2, 2, "VALID")

    return save_model(tmp_path_factory.mktemp("profiling") / "model", serve, [None, 32, 32, 16])


def exported(model, folder, target):
    path = folder / f"model{find_target(target, 'export').suffix}"
    graphopt.export(model, target, path, verify=False)
    return path


@pytest.mark.parametrize("target", ["onnx", "openvino", "tflite"])
def test_each_convolution_is_charged_to_its_layer(model, target, cli, tmp_path):
    path, trace = exported(model, tmp_path, target), tmp_path / "trace.json"
    options = ["--calls", "2", "--shape", "x=2,32,32,16", "--trace", trace]
    report = json.loads(cli("profile", path, "--json", *options).out)
    assert (report["target"], report["shapes"]) == (target, {"x": [2, 32, 32, 16]})
    assert (report["predicted_seconds"], report["device"], report["advice"]) == (None, None, [])
    convolutions = [kernel for kernel in report["kernels"] if kernel["op"].startswith("Conv")]
    assert sorted(kernel["name"].split("/")[0] for kernel in convolutions) == ["first", "second"]
    assert {(kernel["runs"], kernel["predicted_seconds"]) for kernel in convolutions} == {(1, None)}
    slices = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    order = [event["args"]["node"][:5] for event in slices if event["name"].startswith("Conv")]
    assert (order, slices[0]["ts"]) == (["first", "secon"] * 2, 0)


@pytest.fixture(scope="module")
def searching(tmp_path_factory):
    """A loop, and then a result whose size depends on the data."""

    def serve(x):
        def step(i, x):
            with tf.name_scope("cell"):
                return i + 1, tf.tanh(x @ weights(64, 64))

        _, x = tf.while_loop(lambda i, _: i < 5, step, [0, x])
        return tf.where(x > 0)

    folder = tmp_path_factory.mktemp("profiling")
    return exported(save_model(folder / "model", serve, [4, 64]), folder, "tflite")


def test_litert_runs_loops_and_results_of_any_size_in_a_worker(searching, monkeypatch):
    monkeypatch.setattr("graphopt.measure.timing.arena._timing_host", WorkerHost)
    runs = Counter()
    for kernel in graphopt.profile(searching).kernels:
        runs[kernel.op.split(" (")[0], "cell/" in kernel.name] += kernel.runs
    assert (runs["Fully Connected", True], runs["TanH", True], runs["WHERE", False]) == (5, 5, 1)
    assert not {"WHILE", "RANK"} & {op for op, _ in runs}


def test_the_text_and_the_page_leave_out_predictions_and_say_what_to_try(searching, cli, tmp_path):
    outcome = cli("profile", searching, "--html", tmp_path / "page.html")
    for shown in (outcome.out, (tmp_path / "page.html").read_text(encoding="utf-8")):
        assert "graphopt optimize SOURCE --target tflite" in shown
        assert "XNNPACK gives" in shown and "Predicted" not in shown
    assert "Advice" not in cli("profile", searching, "--no-advice").out


def test_what_cannot_be_done_has_a_next_step(searching, monkeypatch):
    with pytest.raises(graphopt.InputError, match="Leave out --device"):
        graphopt.profile(searching, device="t4")
    monkeypatch.setattr("graphopt.targets.tflite.compiled_model._ABI", b"0.")
    with pytest.raises(graphopt.InputError, match="pip install"):
        graphopt.profile(searching)
    monkeypatch.setattr("graphopt.targets.tflite.Tflite.record", Target.record)
    with pytest.raises(graphopt.InputError, match=r"no profiler for tflite.*`bench`"):
        graphopt.profile(searching)


def test_a_signature_that_the_file_lacks_is_not_replaced_by_another(tmp_path):
    module, spec = tf.Module(), [tf.TensorSpec([4])]
    module.sine, module.cosine = (tf.function(f, input_signature=spec) for f in (tf.sin, tf.cos))
    signatures = {"sine": module.sine, "cosine": module.cosine}
    tf.saved_model.save(module, str(tmp_path / "model"), signatures)
    path = tmp_path / "model.tflite"
    path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "model")).convert())
    (kernel,) = graphopt.profile(path, signature="sine").kernels
    assert kernel.op.lower().startswith(("sin", "unary"))
    with pytest.raises(graphopt.InputError, match=r"no signature named tangent\. Choose from"):
        graphopt.profile(path, signature="tangent")
