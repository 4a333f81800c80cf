"""Every command says how a caller can tell its result from the original."""

import json

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from tests.support import save_model, weights


@pytest.fixture
def model(tmp_path):
    kernel = tf.Variable(weights(4, 4))

    def serve(x):
        with tf.control_dependencies([tf.debugging.assert_greater(tf.shape(x)[0], 1)]):
            return tf.tanh(tf.sin(x) @ kernel)

    return save_model(tmp_path / "model", serve, [None, 4], kernel=kernel)


@pytest.fixture
def inputs(tmp_path):
    np.savez(tmp_path / "inputs.npz", x=weights(2, 4))
    return tmp_path / "inputs.npz"


def kinds(outcome):
    assert outcome.code == 0, outcome
    return {caveat["kind"] for caveat in json.loads(outcome.out)["caveats"]}


def test_rewrite_and_verify_say_that_a_result_needs_xla(model, inputs, cli, tmp_path):
    out, given = tmp_path / "out", ["--inputs", inputs]
    command = ["rewrite", model, "-p", "jit-cluster:whole=true", "-o", out, "--force", *given]
    assert "TF Serving turns off by default" in cli(*command).out
    assert "needs-xla" in kinds(cli(*command, "--json", "--no-verify"))
    assert kinds(cli("verify", model, out, "--json", *given)) == {"needs-xla"}
    assert kinds(cli("verify", model, model, "--json", *given)) == set()


@pytest.mark.parametrize("target", ["graphdef", "onnx"])
def test_an_export_says_that_it_skips_assertions(model, inputs, cli, tmp_path, target):
    outcome = cli(
        "export", model, "--to", target, "-o", tmp_path / "o", "--inputs", inputs, "--json"
    )
    assert kinds(outcome) == {"skipped-checks"}
    (warning,) = json.loads(outcome.out)["verification"]["warnings"]
    assert "answers a call that the original rejects (at x [1,4])" in warning


def test_a_pass_of_ones_own_can_record_one(model, inputs, own_passes):
    graphopt.register_pass("frank")(lambda context: context.caveat("frank", "It is frank."))
    result = graphopt.rewrite(model, ["frank", "frank"], verify=False)
    assert [caveat.kind for caveat in result.caveats] == ["frank"]
    assert result.warnings == ["It is frank."]
    assert "Warning: It is frank." in str(result)
