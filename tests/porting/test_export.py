import json
import os
import shutil
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

import graphopt
from graphopt.measure.request import Request
from graphopt.porting import converting, frozen
from graphopt.targets import find_target
from graphopt.targets.job import ConversionError, Job
from graphopt.targets.onnx import Onnx
from graphopt.workers.worker import Worker
from tests.support import placeholder, run, save_graph, save_model, weights

RUNTIMES = ["onnx", "tflite"]


@pytest.fixture(scope="module")
def block(tmp_path_factory):
    """What stops the plain converters: a compiled grouped convolution, and GELU through Erfc."""
    kernel, dense = tf.Variable(weights(3, 3, 1, 8)), tf.Variable(weights(8, 160))
    convolve = tf.function(lambda x: tf.nn.conv2d(x, kernel, 1, "SAME"), jit_compile=True)

    def serve(images):
        x = convolve(images)
        mean, variance = tf.nn.moments(x, [3], keepdims=True)
        x = tf.nn.batch_normalization(x, mean, variance, weights(8), weights(8, seed=1), 1e-5)
        x = tf.tensordot(x, dense, 1)
        return {"scores": 0.5 * x * tf.math.erfc(-x * 0.5**0.5), "peak": tf.reduce_max(x, [1, 2])}

    path = tmp_path_factory.mktemp("block") / "model"
    return save_model(path, serve, [None, 6, 6, 8], kernel=kernel, dense=dense)


def onnx_ops(path):
    def walk(graph):
        for node in graph.node:
            yield node.op_type
            for attribute in node.attribute:
                yield from walk(attribute.g)

    return Counter(walk(onnx.load(path).graph))


def exported(model, target, tmp_path, **options):
    result = graphopt.export(model, target, tmp_path / f"result.{target}", **options)
    assert result.verification.ok
    assert not [warning for warning in result.warnings if "did not work" in warning]
    return result.output


def test_onnx_keeps_the_names_and_the_dynamic_batch(block, tmp_path, in_process):
    path = exported(block, "onnx", tmp_path)
    onnx.checker.check_model(path, full_check=True)
    assert onnx_ops(path)["LayerNormalization"] == 1
    images = weights(5, 6, 6, 8)
    (scores,) = onnxruntime.InferenceSession(path).run(["scores"], {"images": images})
    np.testing.assert_allclose(scores, run(block, images=images)["scores"], atol=1e-3)


def test_tflite_keeps_the_signature_and_is_checked_in_a_worker(block, tmp_path, cli):
    outcome = cli("export", block, "--to", "tflite", "--json")
    report = json.loads(outcome.out)
    assert (outcome.code, report["output"]) == (0, f"{block}.tflite")
    assert report["signature"]["inputs"]["images"]["shape"] == [None, 6, 6, 8]
    interpreter = tf.lite.Interpreter(report["output"])
    assert interpreter.get_signature_list() == {
        "serving_default": {"inputs": ["images"], "outputs": ["peak", "scores"]}
    }
    assert "GELU" in {op["op_name"] for op in interpreter._get_ops_details()}


def test_graphdef_is_frozen_and_named_after_the_signature(block, tmp_path, in_process):
    model = graphopt.load(exported(block, "graphdef", tmp_path))
    assert {"images", "scores", "peak"} <= set(model.graph)
    assert not model.functions
    assert graphopt.verify(block, model.source).ok


@pytest.mark.skipif(not (shutil.which("g++") and shutil.which("make")), reason="needs g++")
def test_compiled_code_links_and_agrees(block, tmp_path):
    folder = tmp_path / "my block"
    result = graphopt.export(block, "aot", folder, shapes={"images": "2,6,6,8"})
    assert {comparison.runtime for comparison in result.verification.comparisons} == {"aot"}
    assert {"Makefile", "main.cc", "model.h", "model.o"} <= set(os.listdir(folder))


def test_compiled_code_asks_for_a_shape(block, tmp_path, cli):
    outcome = cli("export", block, "--to", "aot", "-o", tmp_path / "out", "--no-verify")
    assert outcome.code == 2
    assert "--shape images=1,6,6,8" in outcome.err


@pytest.mark.parametrize("target", RUNTIMES)
def test_a_generation_loop_gives_the_same_tokens(target, tmp_path, in_process):
    table = tf.Variable(weights(50, 32))

    def serve(prompt):
        def step(index, tokens):
            tf.debugging.assert_less(tokens, 50)
            last = xla.dynamic_slice(tf.transpose(tokens), [index, 0], [1, tf.shape(tokens)[0]])
            x = tf.gather(table, tf.reshape(last, [-1]))
            x = x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + 1e-6)
            logits = tf.matmul(tf.reverse(x, [1]) * weights(32), table, transpose_b=True)
            best = tf.argmax(logits, -1, tf.int32)[..., None]
            best = tf.cond(index > 2, lambda: best, lambda: 49 - best)
            # The last step's index is out of range, and is clamped.
            return index + 1, xla.dynamic_update_slice(tokens, best, [0, index + 1])

        start = tf.concat([prompt, tf.ones([tf.shape(prompt)[0], 5], tf.int32) * 0], 1)
        return tf.while_loop(lambda i, _: i < 6, step, (0, start))[1]

    model = save_model(tmp_path / "m", serve, tf.TensorSpec([None, 1], tf.int32), table=table)
    result = graphopt.export(model, target, tmp_path / "out", inputs={"prompt": [[7]]})
    assert {c.shapes["prompt"] for c in result.verification.comparisons} == {(1, 1), (3, 1)}
    assert result.warnings == ["1 assertion or print op(s) are left out of the result."]


@pytest.fixture(scope="module")
def recurrent(tmp_path_factory):
    layers = tf.keras.layers
    x = sequence = tf.keras.Input((None, 3), name="sequence")
    x = layers.Bidirectional(layers.LSTM(4, return_sequences=True))(x)
    x = layers.GRU(5, reset_after=False, return_sequences=True)(x)
    x = layers.SimpleRNN(4, return_sequences=True)(x)
    x = layers.LSTM(4, activation="softsign", return_sequences=True)(x)
    model = tf.keras.Model(sequence, layers.GRU(3)(x))
    for seed, variable in enumerate(model.trainable_weights):
        variable.assign(weights(*variable.shape, seed=seed) / 2)
    tracked = [variable.value for variable in model.variables]
    path = tmp_path_factory.mktemp("recurrent") / "model"
    return save_model(path, lambda sequence: model(sequence), [None, None, 3], tracked=tracked)


def test_plain_cells_become_onnx_ops_and_others_stay_loops(recurrent, tmp_path, in_process):
    ops = onnx_ops(exported(recurrent, "onnx", tmp_path))
    assert [ops[op] for op in ("LSTM", "GRU", "RNN", "Loop")] == [2, 2, 1, 1]


@pytest.mark.parametrize(("op", "layer"), [("RNN", "SimpleRNN"), ("GRU", "GRU"), ("LSTM", "LSTM")])
def test_a_recurrent_op_without_a_step_keeps_its_state(tmp_path, in_process, op, layer):
    cell = getattr(tf.keras.layers, f"{layer}Cell")(4)
    cell.build((None, 3))

    def serve(x, steps):
        rows = tf.transpose(x, [1, 0, 2])
        start = [tf.tile(x[:, 0, i : i + 1], [1, 4]) for i in range(1 + (op == "LSTM"))]
        turn = lambda i, state: (i + 1, tf.nest.flatten(cell(tf.gather(rows, i), state)[1]))  # noqa: E731
        return tf.add_n(tf.while_loop(lambda i, _: i < steps, turn, (0, start))[1])

    specs = [None, 5, 3], tf.TensorSpec([], tf.int32)
    model = save_model(tmp_path / "m", serve, *specs, tracked=[v.value for v in cell.weights])
    path = graphopt.export(model, "onnx", tmp_path / "m.onnx", verify=False).output
    assert onnx_ops(path)[op] == 1
    for steps in (0, 3):
        feeds = {"x": weights(2, 5, 3), "steps": np.array(steps, "int32")}
        (got,), (want,) = run(path, **feeds).values(), run(model, **feeds).values()
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_a_file_that_its_runtime_cannot_load_is_a_failed_check(tmp_path, monkeypatch, in_process):
    unknown = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) { y = Odd(x) }'
    )
    monkeypatch.setattr(Onnx, "write", lambda _, program, path, job: onnx.save(unknown, path))
    model = save_model(tmp_path / "m", tf.tanh, [2])
    with pytest.raises(graphopt.CheckError, match="ONNX Runtime cannot load"):
        graphopt.export(model, "onnx", tmp_path / "m.onnx")
    assert not (tmp_path / "m.onnx").exists()


def test_recurrent_layers_run_on_tflite_builtins(recurrent, tmp_path, in_process):
    assert {b.remedy for b in graphopt.inspect(recurrent, "tflite").blockers} == {"lower-lists"}
    exported(recurrent, "tflite", tmp_path)


@pytest.mark.parametrize("target", RUNTIMES)
def test_slices_products_cases_and_erf(target, tmp_path, in_process):
    def serve(x, choice):
        mixed = tf.einsum("bqd,bdk->bkq", x, tf.transpose(x, [0, 2, 1]) + 1)
        cases = [lambda: mixed, lambda: mixed * 2, lambda: tf.math.erf(mixed / 4)]
        return {"x": tf.switch_case(choice, cases), "cut": x[:, None, ..., 1:, None][..., -1, :]}

    model = save_model(tmp_path / "m", serve, [None, None, 4], tf.TensorSpec([], tf.int32))
    if target == "tflite":
        with pytest.raises(graphopt.CheckError, match="Case"):
            exported(model, target, tmp_path)
        model = save_model(tmp_path / "n", lambda x: serve(x, tf.constant(2)), [None, None, 4])
        exported(model, target, tmp_path)
    else:
        path = exported(model, target, tmp_path)
        for choice in (0, 1):
            assert graphopt.verify(model, path, inputs={"x": weights(2, 3, 4), "choice": choice})


@pytest.mark.parametrize("target", RUNTIMES)
def test_a_bare_graph_with_a_pinned_shape(target, tmp_path, in_process):
    graph = save_graph(tmp_path / "g.pb", lambda: tf.tanh(placeholder(None, 3), name="net/y"))
    result = graphopt.export(graph, target, tmp_path / "out", shapes={"x": [4, 3]})
    assert result.signature.outputs["net/y"].shape == (4, 3)


def test_large_weights_go_to_external_data(block, tmp_path, in_process, monkeypatch):
    monkeypatch.setattr("graphopt.targets.onnx.assembly.MAX_EMBEDDED_ONNX_BYTES", 1000)
    path = exported(block, "onnx", tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["result.onnx", "result.onnx.data"]
    assert graphopt.verify(path, block).ok


@pytest.mark.parametrize("target", RUNTIMES)
def test_an_op_that_the_target_lacks_is_a_failure(target, tmp_path, in_process, cli):
    model = save_model(tmp_path / "m", lambda x: tf.math.digamma(x), [None, 3])
    outcome = cli("export", model, "--to", target, "-o", tmp_path / "out")
    assert outcome.code == 1
    assert "Digamma" in outcome.err
    assert os.listdir(tmp_path) == ["m"]


def test_a_result_that_disagrees_is_not_written(tmp_path, in_process, monkeypatch, cli):
    model, other = (save_model(tmp_path / str(n), lambda x, n=n: x * n, [2]) for n in (2, 3))
    freeze = frozen.frozen_model
    monkeypatch.setattr(converting, "frozen_model", lambda _, *a: freeze(graphopt.load(other), *a))
    outcome = cli("export", model, "--to", "onnx", "-o", tmp_path / "out", "--json")
    assert outcome.code == 1
    assert "differs" in json.loads(outcome.out)["error"]
    assert not (tmp_path / "out").exists()


def test_a_crash_of_the_converter_is_an_error():
    with (
        Worker(imports_tensorflow=False) as worker,
        pytest.raises(ConversionError, match="SIGABRT"),
    ):
        Job("The converter", worker, timeout=None).call(os.abort)


def test_a_converter_that_runs_out_of_time_is_stopped(block, tmp_path):
    with pytest.raises(ConversionError, match="did not finish"):
        converting.convert(
            graphopt.load(block),
            find_target("onnx", "export"),
            tmp_path / "o",
            Request(),
            timeout=0,
        )


@pytest.mark.parametrize("head", [b"\x08\x08\x12", b"\x1c\x00\x00\x00TFL3"])
def test_a_damaged_file_is_bad_input(head, block, tmp_path, cli):
    (tmp_path / "damaged").write_bytes(head + b"\xff" * 40)
    outcome = cli("verify", block, tmp_path / "damaged")
    assert outcome.code == 2
    assert "cannot load" in outcome.err


def test_bench_times_converted_files(block, tmp_path, in_process, monkeypatch):
    paths = [graphopt.export(block, t, tmp_path / t, verify=False).output for t in RUNTIMES]
    monkeypatch.setattr(
        "graphopt.measure.hosts.Worker", lambda *_, **__: Worker(imports_tensorflow=False)
    )
    assert [t.runtime for t in graphopt.bench(*paths, seconds=0.05).timings] == RUNTIMES


def test_a_gradient_that_the_graph_defines_is_kept(tmp_path, in_process):
    from tensorflow.python.framework.function import Defun

    def build():
        tripled = Defun(tf.float32, tf.float32, func_name="tripled")(lambda x, dy: 3 * dy)
        x = placeholder(2)
        tf.identity(
            tf.gradients(
                Defun(tf.float32, grad_func=tripled, func_name="square")(lambda x: x * x)(x), x
            )[0],
            "y",
        )

    path = exported(save_graph(tmp_path / "g.pb", build), "graphdef", tmp_path, outputs="y")
    np.testing.assert_array_equal(run(path, x=weights(2))["y"], [3, 3])
