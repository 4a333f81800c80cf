"""A refusal names the op and a step that works, and `inspect` says the same."""

import json
import re
import shlex

import keras
import numpy as np
import pytest
import tensorflow as tf

import graphopt
from tests.porting.test_export import RUNTIMES, onnx_ops
from tests.support import placeholder, run, save_graph, save_model, weights

pytestmark = pytest.mark.usefixtures("in_process")
TEXTS = np.array([b"the cat sat", b"A dog, then the cat!"], object)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    layers, text = keras.layers, keras.Input((), dtype="string")
    words = layers.TextVectorization(vocabulary=["the", "cat", "dog", "sat"])
    x = layers.Embedding(6, 4, mask_zero=True, embeddings_initializer="he_normal")(words(text))
    net = keras.Model(text, layers.Dense(2)(layers.Bidirectional(layers.LSTM(3))(x)))
    kept = [*(weight.value for weight in net.variables), words._lookup_layer.lookup_table]
    path, spec = tmp_path_factory.mktemp("text") / "m", tf.TensorSpec([None], tf.string)
    return save_model(path, lambda text: {"score": net(text)}, spec, kept=kept)


def named_cut(message):
    return shlex.split(re.search(r"--pass ('.*?'|\S+)\.( |$)", message)[1])


@pytest.mark.parametrize("target", RUNTIMES)
def test_a_text_classifier_converts_by_the_cut_that_is_named(classifier, tmp_path, target):
    output, feeds = tmp_path / "out", {"text": TEXTS}
    with pytest.raises(graphopt.CheckError, match=r"String.*--front") as refusal:
        graphopt.export(classifier, target, output, inputs=feeds)
    passes = named_cut(str(refusal.value))
    result = graphopt.export(
        classifier, target, output, passes=passes, front=tmp_path / "front", inputs=feeds
    )
    tokens = run(result.front, **feeds)
    assert [array.tolist() for array in tokens.values()] == [[[2, 3, 5, 0, 0], [1, 4, 1, 2, 3]]]
    np.testing.assert_allclose(
        run(output, **tokens)["score"], run(classifier, **feeds)["score"], atol=1e-6
    )
    assert target != "onnx" or onnx_ops(output)["LSTM"] == 2


def test_front_finds_the_cut_and_makes_a_saved_model_of_a_graph(tmp_path, cli):
    def build():
        audio = tf.audio.decode_wav(placeholder(name="wav", dtype=tf.string), 1, 64).audio
        tf.matmul(tf.reshape(audio, [1, 64]), weights(64, 3), name="logits")

    graph, front = save_graph(tmp_path / "g.pb", build), tmp_path / "front"
    first_line, *rest = cli("inspect", graph, "--target", "tflite").out.splitlines()
    assert first_line == "1 op(s) block the target tflite."
    assert "cut:inputs=DecodeWav" in " ".join(rest)
    report = json.loads(cli("export", graph, "--to", "tflite", "--front", front, "--json").out)
    assert (report["front"], list(report["signature"]["inputs"])) == (str(front), ["DecodeWav"])
    wav = tf.audio.encode_wav(np.full((64, 1), 0.5, "f"), 16000)
    decoded = tf.saved_model.load(front).signatures["serving_default"](wav=wav)
    np.testing.assert_allclose(decoded["DecodeWav"], np.full((64, 1), 0.5))


@pytest.mark.parametrize("target", RUNTIMES)
def test_an_op_behind_the_layers_is_cut_off(tmp_path, target):
    def serve(x):
        logits = tf.matmul(x, weights(4, 3), name="logits")
        return {
            "scores": tf.nn.softmax(logits),
            "text": tf.as_string(tf.argmax(logits, 1), width=3),
        }

    model = save_model(tmp_path / "m", serve, [None, 4])
    found = graphopt.inspect(model, target)
    assert (found.works, [blocker.op for blocker in found.blockers]) == (False, ["AsString"])
    result = graphopt.export(model, target, tmp_path / "o", passes=named_cut(found.next_step))
    assert set(result.signature.outputs) == {"scores", "ArgMax"}


@pytest.mark.parametrize("target", RUNTIMES)
def test_a_converters_own_failure_names_the_node(tmp_path, target):
    def serve(x, axis):
        if target == "tflite":
            return tf.sin(tf.cast(x, tf.float64), name="odd") + tf.cast(axis, tf.float64)
        return tf.concat([x, x], axis, name="odd")

    model = save_model(tmp_path / "m", serve, [2, 2], tf.TensorSpec([], tf.int32))
    with pytest.raises(graphopt.CheckError, match="odd"):
        graphopt.export(model, target, tmp_path / "o", verify=False)
    found = graphopt.inspect(model, target)
    assert (found.works, found.blockers[0].node.endswith("odd")) == (False, True)


def test_select_tf_ops_are_a_last_resort_that_is_asked_for(tmp_path):
    model = save_model(tmp_path / "m", lambda x: tf.tanh(tf.math.cumprod(x)), [None, 3])
    with pytest.raises(graphopt.CheckError, match="--select-tf-ops"):
        graphopt.export(model, "tflite", tmp_path / "o")
    result = graphopt.export(model, "tflite", tmp_path / "o", select_tf_ops=True)
    assert result.warnings[0].startswith("The file was not run")
    found = graphopt.inspect(result.output)
    assert (found.ops, found.blockers[0].op) == ({"FlexCumprod": 1, "TANH": 1}, "FlexCumprod")
    with pytest.raises(graphopt.InputError, match="--select-tf-ops does not apply to onnx"):
        graphopt.export(model, "onnx", tmp_path / "p", select_tf_ops=True)


@pytest.mark.parametrize("target", RUNTIMES)
def test_an_unknown_rank_is_worked_out_or_asked_for(tmp_path, target):
    def graph(name, prepared):
        def build():
            x = prepared(tf.compat.v1.placeholder(tf.float32, None, "x"))
            tf.nn.conv2d(x, weights(1, 1, 2, 3), 1, "SAME", name="y")

        return save_graph(tmp_path / name, build)

    result = graphopt.export(graph("a.pb", tf.tanh), target, tmp_path / "a")
    assert result.signature.inputs["x"].shape == (None, None, None, 2)
    if target == "tflite":
        with pytest.raises(graphopt.CheckError, match="rank is not known for: x"):
            graphopt.export(graph("b.pb", lambda x: x[None]), target, tmp_path / "b")
