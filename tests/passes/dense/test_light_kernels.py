import numpy as np
import pytest
import tensorflow as tf

import graphopt
from tests.support import op_counts, rewrite, run, save_model, weights


def test_attention_leaves_no_op_for_onednn_but_the_plain_product(tmp_path):
    bias = tf.Variable(weights(4))

    def serve(x):
        flat = tf.nn.bias_add(tf.reshape(x, [-1, 4]) @ weights(4, 4), bias)
        scores = tf.einsum("bhqd,bhkd->bhqk", x, tf.tanh(x)) + np.float32([0, -np.inf, -60])
        return {"mixed": tf.nn.softmax(scores) @ x, "shares": tf.nn.softmax(scores), "flat": flat}

    model = save_model(tmp_path / "model", serve, [None, 2, 3, 4], bias=bias)
    counts = op_counts(rewrite(model, "light-kernels").model)
    assert not counts.keys() & {"BiasAdd", "Einsum", "BatchMatMulV2", "Softmax"}
    assert (counts["BatchMatMulV3"], counts["MatMul"]) == (2, 1)


@pytest.mark.parametrize("equation", ["bik,bkj->bij", "bki,bjk->jbi", "ibk,kbj->bji"])
def test_an_einsum_still_refuses_to_broadcast(tmp_path, equation):
    left, right = equation.partition("-")[0].split(",")

    def shapes(first, second):
        sizes = {"i": 2, "j": 3, "k": 4}
        return [[sizes.get(x, b) for x in term] for term, b in ((left, first), (right, second))]

    model = save_model(tmp_path / "m", lambda a, b: tf.einsum(equation, a, b), *shapes(None, None))
    result = rewrite(model, "light-kernels")
    assert not op_counts(result.model)["Einsum"]
    for batches in ((1, 5), (5, 1)):
        a, b = (weights(*shape) for shape in shapes(*batches))
        for each in (model, result.model):
            with pytest.raises(graphopt.InputError):
                run(each, a=a, b=b)


def test_a_softmax_in_front_of_a_log_stays(tmp_path):
    log = tf.function(tf.math.log, autograph=False)
    model = save_model(tmp_path / "m", lambda x: log(tf.nn.softmax(x)) * 2, [None, 3])
    assert op_counts(graphopt.rewrite(model, "light-kernels", verify=False).model)["Softmax"] == 1


def test_a_bias_that_is_an_input_stays(tmp_path):
    model = save_model(tmp_path / "m", lambda x, b: tf.nn.bias_add(x @ x, b), [3, 3], [3])
    assert op_counts(graphopt.rewrite(model, "light-kernels", verify=False).model)["BiasAdd"] == 1
