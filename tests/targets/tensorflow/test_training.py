import json

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from graphopt.measure.verification.gradients import compare_results
from tests.support import placeholder, save_graph, save_model, weights


def dense_model(path, activation=tf.tanh):
    first, second = (tf.Variable(weights(4, 4, seed=seed), name="kernel") for seed in (0, 1))

    def serve(x):
        return tf.nn.softmax(activation(x @ first) @ second)

    return save_model(path, serve, [None, 4], first=first, second=second)


@tf.custom_gradient
def tanh_with_a_wrong_gradient(x):
    return tf.tanh(x), lambda upstream: upstream


def test_verify_compares_each_variables_gradient(tmp_path):
    model = dense_model(tmp_path / "model")
    result = graphopt.verify(model, model, train=True)
    assert result.ok
    assert not result.warnings
    names = {difference.name for difference in result.differences}
    assert names == {"output_0", "gradient of kernel", "gradient of kernel (2)"}


def test_a_wrong_gradient_fails_only_with_train(tmp_path, cli):
    right = dense_model(tmp_path / "right")
    wrong = dense_model(tmp_path / "wrong", tanh_with_a_wrong_gradient)
    assert cli("verify", right, wrong).code == 0
    outcome = cli("verify", right, wrong, "--train")
    assert outcome.code == 1
    assert "gradient of kernel:" in outcome.out


def test_a_frozen_result_does_not_train(tmp_path):
    model = dense_model(tmp_path / "model")
    frozen = graphopt.rewrite(model, "freeze", verify=False).model
    assert "nothing to train" in graphopt.verify(model, frozen, train=True).failures[0]


def test_bench_times_the_training_step(tmp_path, cli):
    outcome = cli("bench", dense_model(tmp_path / "model"), "--train", "--seconds", 0, "--json")
    assert json.loads(outcome.out)["timings"][0]["runtime"] == "training"


def test_a_bare_graph_cannot_be_trained(tmp_path):
    graph = save_graph(tmp_path / "graph.pb", lambda: tf.tanh(placeholder(2)))
    with pytest.raises(graphopt.InputError, match="needs a SavedModel"):
        graphopt.verify(graph, graph, train=True)


def test_a_gradient_that_is_only_rounding_does_not_count():
    def step(noise, factor=1):
        return {"gradient of w": factor * weights(8), "gradient of b": noise * np.ones(8, "f")}

    assert [found.agrees for found in compare_results(step(1e-8), step(-1e-8), 1e-4)] == [True] * 2
    assert not compare_results(step(0), step(0, factor=1.1), 1e-4)[0].agrees
