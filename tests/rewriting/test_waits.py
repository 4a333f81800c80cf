"""A wait for a function's output stays one: a control edge from the call itself says less."""

import pytest
import tensorflow as tf

import graphopt
from graphopt.analysis.calls import runs_function
from tests.support import placeholder, save_graph

v1 = tf.compat.v1


def written(counter, x):
    with tf.control_dependencies([counter.assign_add(1.0, read_value=False)]):
        return tf.identity(x)


def branch(counter, x):
    return tf.cond(x[0] > 0, lambda: written(counter, x), lambda: -x)


def case(counter, x):
    return tf.switch_case(tf.cast(x[0], tf.int32), [lambda: written(counter, x), lambda: -x])


def loop(counter, x):
    return tf.while_loop(lambda x: x[0] < 9, lambda x: [written(counter, x) + 1], [x])[0]


def call(counter, x):
    kept = {"_noinline": True}
    return tf.function(written, autograph=False, experimental_attributes=kept)(counter, x)


def read_after(counter, value):
    with tf.control_dependencies([tf.identity(value)]):
        return counter.read_value()


def read_after_shape(counter, value):
    with tf.control_dependencies([tf.raw_ops.Shape(input=value)]):
        return counter.read_value()


def read_in_call(counter, value):
    return tf.function(lambda _: counter.read_value(), autograph=False)(value)


@pytest.mark.parametrize("read", [read_after, read_after_shape, read_in_call])
@pytest.mark.parametrize("write", [branch, case, loop, call])
def test_a_read_still_waits_for_the_output_behind_a_write(tmp_path, write, read):
    def build():
        counter = v1.Variable(0.0, use_resource=True)
        tf.identity(read(counter, write(counter, placeholder(3))), "y")

    path = save_graph(tmp_path / "g.pb", build)
    result = graphopt.rewrite(path, "simplify", outputs=["y"], verify=False)
    main = result.model.program.main
    (site,) = filter(runs_function, main)
    assert main.data_edges(site)
    assert not main.control_outputs(site)
    assert not graphopt.rewrite(result.model, "simplify", verify=False).passes[0].applied
