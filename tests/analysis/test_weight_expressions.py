import numpy as np
import tensorflow as tf

import graphopt
from graphopt.analysis.facts import Facts
from graphopt.analysis.weight_values import WeightValues
from tests.support import save_model, served_nodes, weights


def test_pure_ops_over_unwritten_variables_are_computed(tmp_path):
    fixed, counter = tf.Variable(weights(6)), tf.Variable(weights(3, 2))

    def serve(x):
        counter.assign_add(tf.ones([3, 2]))
        scale = tf.tanh(tf.reshape(fixed, [3, 2]) * 2)
        return tf.sin(x * scale) + tf.cos(counter) + tf.exp(tf.random.normal([3, 2]) * scale)

    model = graphopt.load(save_model(tmp_path / "m", serve, [3, 2], a=fixed, b=counter))
    values = WeightValues(Facts(model.program))
    output = {node.op: node.output() for node in served_nodes(model)}

    expected = np.tanh(weights(6).reshape(3, 2) * 2)
    np.testing.assert_allclose(values.computed(output["Tanh"]), expected, rtol=1e-5)
    for op in ("Sin", "Cos", "Exp"):
        assert not values.is_weight(output[op])
        assert values.computed(output[op]) is None
