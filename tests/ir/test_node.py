import pytest
import tensorflow as tf

import graphopt
from tests.support import placeholder, save_graph


def test_output_dtypes_are_tensorflows(tmp_path):
    expected = {}

    def build():
        x = placeholder(6)
        tf.split(x, 3)
        tf.unique(x, tf.int64)
        tf.identity_n([x > 0, tf.as_string(x)])
        tf.raw_ops.VariableV2(shape=[2], dtype=tf.float16)
        tf.raw_ops.VarHandleOp(shape=[2], dtype=tf.float32)
        tf.no_op()
        expected.update({op.name: [t.dtype.name for t in op.outputs] for op in x.graph.operations})

    main = graphopt.load(save_graph(tmp_path / "g.pb", build)).program.main
    assert {node.name: [value.dtype for value in node.outputs] for node in main} == expected


def test_the_ops_default_comes_before_the_callers(graph):
    halves = graph["halves"]
    assert "axis" not in halves.attrs
    assert (halves.attr("axis", 7), halves.attr("absent", 7), halves.attr("num")) == (0, 7, 2)


def test_outputs_follow_a_changed_attribute(graph):
    halves = graph["halves"]
    assert halves.output_dtypes == ["float32"] * 2
    halves.set_attr("num", 3)
    halves.set_attr("T", "int64")
    assert halves.output_dtypes == ["int64"] * 3


@pytest.mark.parametrize(
    ("op", "name", "value", "field"),
    [("LeakyRelu", "alpha", 1, "f"), ("Cast", "DstT", "bool", "type"), ("Cast", "_own", "x", "s")],
)
def test_the_op_decides_how_an_attribute_is_stored(graph, op, name, value, field):
    assert graph.add(op, "n", attrs={name: value}).attrs[name].WhichOneof("value") == field


def test_an_unregistered_op_has_no_known_outputs(graph):
    node = graph.add("Unheard", "n")
    assert (node.output_dtypes, node.outputs, node.output().dtype) == (None, [], None)
