"""A TF1 model still trains through a loop or a branch to which a rule has added nodes."""

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from graphopt.rewriting import Any, Op, apply_rules, rule
from tests.support import placeholder

v1 = tf.compat.v1


def loop(x):
    return v1.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.tanh(y) * 2), [0, x])[1]


def branch(x, taken=tf.tanh):
    return v1.cond(x[0] > 0, lambda: taken(x), lambda: tf.tanh(-x) * 3)


def gradients(path):
    with v1.Session(graph=tf.Graph()) as session:
        v1.saved_model.load(session, ["serve"], str(path))
        x, y = (session.graph.get_tensor_by_name(name) for name in ("x:0", "y:0"))
        (gradient,) = tf.gradients(y, x)
        return [session.run(gradient, {x: [first, 0.3]}) for first in (0.5, -0.5)]


@pytest.mark.parametrize("build", [loop, branch, lambda x: branch(x, loop)])
def test_gradients_pass_through_new_nodes(tmp_path, own_passes, request, build):
    @rule(Op("Tanh", Any("x")))
    def through_sigmoid(rw, x):
        gate = rw.op("Sigmoid", rw.op("Mul", x, rw.const(2.0)))
        return rw.op("Sub", rw.op("Mul", gate, rw.const(2.0)), rw.const(1.0))

    graphopt.register_pass("respell")(lambda context: apply_rules(context, [through_sigmoid]))
    v1.disable_control_flow_v2()
    request.addfinalizer(v1.enable_control_flow_v2)
    with v1.Session(graph=tf.Graph()) as session:
        x = placeholder(2)
        y = tf.identity(build(x), "y")
        v1.saved_model.simple_save(session, str(tmp_path / "old"), {"x": x}, {"y": y})
    passes = ["respell", "simplify"]
    result = graphopt.rewrite(tmp_path / "old", passes, output=tmp_path / "new", verify=False)
    assert result.passes[0].applied
    np.testing.assert_allclose(gradients(tmp_path / "new"), gradients(tmp_path / "old"), rtol=1e-4)
