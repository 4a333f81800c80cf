"""Builds loops, and looks inside them."""

from collections import Counter

import numpy as np
import tensorflow as tf

from graphopt.analysis import op_kinds
from graphopt.analysis.calls import CallGraph
from graphopt.targets.tensorflow.training import with_gradients
from tests.support import served_nodes

COUNT = tf.TensorSpec([], tf.int32)


def repeat(count, step, state):
    """`state = step(i, state)` for each i below `count`, as a loop in the graph."""
    return tf.while_loop(lambda i, _: i < count, lambda i, s: (i + 1, step(i, s)), (0, state))[1]


def loop_ops(model):
    """The ops inside the While loops of the default signature."""
    loops = [node for node in served_nodes(model) if node.op in op_kinds.LOOPS]
    return Counter(node.op for f in CallGraph(model.program).functions_of(loops) for node in f)


def assert_same_gradients(original, rewritten, **inputs):
    feeds = {name: tf.constant(value) for name, value in inputs.items()}

    def gradients(path):
        loaded = tf.saved_model.load(str(path))
        signature = loaded.signatures["serving_default"]
        variables = {str(i): v for i, v in enumerate(signature.trainable_variables)}
        return with_gradients(lambda: signature(**feeds), variables)[1]

    expected, found = gradients(original), gradients(rewritten)
    assert expected
    assert found.keys() == expected.keys()
    for name, gradient in expected.items():
        np.testing.assert_allclose(found[name], gradient, rtol=1e-3, atol=1e-4, err_msg=name)
