import json

import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

import graphopt
from tests.support import placeholder, save_graph, save_model, weights


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    kernel = tf.Variable(weights(4, 4))

    def step(index, x):
        with tf.name_scope("decoder"):
            return index + 1, x + xla.dynamic_slice(kernel, [index, 0], [1, 4])

    def serve(x):
        with tf.name_scope("head"):
            x = tf.math.digamma(tf.math.erfc(x))
        return {"y": tf.while_loop(lambda i, _: i < 3, step, (0, x))[1]}

    return save_model(tmp_path_factory.mktemp("inspect") / "m", serve, [None, 4], kernel=kernel)


def remedies(model, target, **options):
    return {b.op: b.remedy for b in graphopt.inspect(model, target, **options).blockers}


def test_signatures_sizes_and_ops(model, cli):
    report = json.loads(cli("inspect", model, "--json").out)
    assert report["signatures"]["serving_default"]["inputs"]["x"]["shape"] == [None, 4]
    assert (report["parameters"], report["variable_bytes"], report["ops"]["Erfc"]) == (16, 64, 1)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("cpu", {}),
        ("no-xla", {"XlaDynamicSlice": "no-xla"}),
        ("onnx", {"XlaDynamicSlice": "no-xla", "Erfc": "erfc-to-exp", "Digamma": None}),
        ("tflite", {"XlaDynamicSlice": "no-xla", "Digamma": None}),
        ("aot", {"Placeholder": "fix-shapes"}),
    ],
)
def test_blockers_and_their_passes(model, target, expected, in_process):
    assert remedies(model, target) == expected


def test_a_shape_clears_the_way_for_compiling(model):
    assert remedies(model, "aot", shapes={"x": [1, 4]}) == {}


def test_the_text_says_where_an_op_hides(model, cli):
    outcome = cli("inspect", model, "--target", "no-xla")
    assert outcome.code == 0
    assert "Removed by --pass no-xla" in outcome.out
    assert "of layer while/decoder, in function while_body" in " ".join(outcome.out.split())


def test_a_training_machines_graph(tmp_path):
    def build():
        with tf.device("/gpu:1"):
            x = tf.nn.relu(placeholder(1, 2, 4, 4))
        tf.nn.max_pool2d(x, 2, 2, "VALID", data_format="NCHW")

    found = remedies(save_graph(tmp_path / "g.pb", build), "cpu")
    assert (found["Relu"], found["MaxPool"]) == ("clear-devices", "channels-last")


def test_a_pass_that_would_decline_is_not_offered(tmp_path):
    def build():
        low = placeholder(1, name="low", dtype=tf.int32)
        xla.pad(placeholder(3), 0.0, low, [0], [0])

    (blocker,) = graphopt.inspect(save_graph(tmp_path / "g.pb", build), "no-xla").blockers
    assert blocker.remedy is None
    assert "not a constant" in blocker.reason


def test_ops_whose_kernels_go_by_other_attributes(tmp_path):
    def build():
        x = tf.nn.depth_to_space(placeholder(1, 2, 2, 4), 2)
        tf.gather_nd(x, placeholder(3, 2, name="at", dtype=tf.int32))

    assert graphopt.inspect(save_graph(tmp_path / "g.pb", build), "cpu").works
