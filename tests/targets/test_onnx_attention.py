import numpy as np
import onnx
import pytest
import tensorflow as tf

import graphopt
from graphopt.measure.request import Request
from graphopt.porting.converting import convert
from graphopt.targets import find_target
from tests.support import run, save_model, weights

pytestmark = pytest.mark.usefixtures("in_process")
SCORES = {
    "divided": lambda q, k, mask: tf.matmul(q, k, transpose_b=True) / 1.7 + mask[:, None, None],
    "subtracted": lambda q, k, mask: (
        (q * 0.3) @ tf.transpose(k, [0, 1, 3, 2]) - mask[:, None, None]
    ),
    "plain": lambda q, k, _: tf.matmul(q, k, transpose_b=True),
    "by head": lambda q, k, _: weights(2, 1, 1) + tf.matmul(q, k, transpose_b=True) * -0.5,
}


def saved(path, scores):
    def serve(x, mask):
        def heads(tokens, width, seed):
            projected = tokens @ weights(4, 2 * width, seed=seed)
            split = tf.reshape(projected, [tf.shape(x)[0], tf.shape(tokens)[1], 2, width])
            return tf.transpose(split, [0, 2, 1, 3])

        shares = tf.nn.softmax(scores(heads(x[:, :2], 3, 0), heads(x, 3, 1), mask))
        return tf.tanh(tf.transpose(shares @ heads(x, 5, 2), [0, 2, 1, 3]))

    return save_model(path / "model", serve, [None, None, 4], [None, None])


def domains(path):
    return {node.domain for node in onnx.load(path).graph.node}


@pytest.mark.parametrize("form", SCORES)
def test_the_second_route_has_one_op_for_attention(tmp_path, form):
    model, path = graphopt.load(saved(tmp_path, SCORES[form])), tmp_path / "m.onnx"
    _, route = find_target("onnx", "export").routes(model.program)
    assert "runtime-ops" in [
        caveat.kind for caveat in convert(model, route, path, Request()).caveats
    ]
    assert "com.microsoft" in domains(path)
    for batch, length in ((1, 1), (3, 7)):
        feeds = {"x": weights(batch, length, 4), "mask": weights(batch, length) * 3}
        np.testing.assert_allclose(*(run(m, **feeds)["output_0"] for m in (model, path)), atol=1e-5)


def test_an_export_keeps_to_standard_ops(tmp_path):
    result = graphopt.export(saved(tmp_path, SCORES["plain"]), "onnx", tmp_path / "m.onnx")
    assert domains(result.output) == {""}
