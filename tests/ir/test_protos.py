import pytest
import tensorflow as tf
from google.protobuf import text_format

from graphopt import InputError
from graphopt.ir import Weights
from graphopt.ir.protos import read_program, write_program
from tests.support import placeholder

v1 = tf.compat.v1


def parsed(text):
    return v1.MetaGraphDef(graph_def=text_format.Parse(text, v1.GraphDef()))


def written(program):
    meta_graph = v1.MetaGraphDef()
    write_program(program, meta_graph)
    return meta_graph


def in_order(meta_graph):
    """The order of nodes and of functions carries no meaning."""
    graph_def = meta_graph.graph_def
    for nodes in (graph_def.node, *(f.node_def for f in graph_def.library.function)):
        nodes.sort(key=lambda node: node.name)
    return meta_graph


def list_outputs():
    @tf.function(autograph=False)
    def inner(x):
        values, indices = tf.unique(tf.split(x, 3)[2])
        return indices, values, x

    inner(placeholder(6))


def control_flow():
    x = placeholder(3)
    tf.while_loop(lambda y: y[0] < 9, lambda y: [tf.cond(y[1] > 0, lambda: y + 1, lambda: -y)], [x])


def state():
    total = tf.Variable(0.0, name="total")
    with tf.device("/cpu:0"):
        tf.function(lambda x: [total.assign_add(x), x][1], autograph=False)(placeholder())


@pytest.mark.parametrize("build", [list_outputs, control_flow, state])
def test_what_tensorflow_wrote_is_written_back(build):
    with tf.Graph().as_default() as graph:
        build()
    original = v1.MetaGraphDef(graph_def=graph.as_graph_def(add_shapes=True))
    original.meta_info_def.tags.append("serve")
    original.collection_def["mine"].int64_list.value.append(7)
    assert original.graph_def.library.function
    assert in_order(written(read_program(original, Weights()))) == in_order(original)


UNKNOWN_OP = """library { function {
  signature { name: "f" input_arg { name: "a" type: DT_FLOAT }
              output_arg { name: "b" type: DT_FLOAT } }
  node_def { name: "n" op: "Unheard" input: "a"
             experimental_debug_info { original_node_names: "m" } }
  node_def { name: "sum" op: "AddV2" input: "n:right:1" input: "n:left:0" }
  ret { key: "b" value: "sum:z:0" }
} }"""
TEMPLATE = """library { function {
  signature { name: "f" input_arg { name: "a" type_attr: "T" } attr { name: "T" type: "type" } }
  node_def { name: "n" op: "Neg" input: "a" attr { key: "T" value { placeholder: "T" } } }
} }"""


@pytest.mark.parametrize("text", [UNKNOWN_OP, TEMPLATE], ids=["unknown op", "template"])
def test_what_is_not_understood_passes_through_a_copy(text):
    assert written(read_program(parsed(text), Weights()).copy()) == parsed(text)


def test_a_dangling_input_names_its_function():
    with pytest.raises(InputError, match="in function f has the dangling input sum:y:0"):
        read_program(parsed(UNKNOWN_OP.replace("sum:z:0", "sum:y:0")), Weights())


@pytest.mark.parametrize("reference", ["x:-1", "x:first", "^gone"])
def test_a_reference_that_names_no_output_is_refused(reference):
    text = f'node {{ name: "x" op: "NoOp" }} node {{ name: "y" op: "Neg" input: "{reference}" }}'
    with pytest.raises(InputError, match="Node y has the dangling input"):
        read_program(parsed(text), Weights())


def test_producers_are_written_first_and_waits_last():
    text = """node { name: "y" op: "Neg" input: "^gate" input: "x:0" }
              node { name: "x" op: "Placeholder" } node { name: "gate" op: "NoOp" }"""
    last = written(read_program(parsed(text), Weights())).graph_def.node[-1]
    assert (last.name, last.input) == ("y", ["x", "^gate"])


def test_colocation_with_a_removed_node_is_dropped():
    text = """node { name: "a" op: "NoOp" } node { name: "b" op: "NoOp" }
      node { name: "y" op: "NoOp" attr { key: "_class" value { list { s: ["loc:@a", "loc:@b"] }}}}
    """
    program = read_program(parsed(text), Weights())
    program.main.remove(program.main["a"])
    assert written(program).graph_def.node[-1].attr["_class"].list.s == [b"loc:@b"]
    program.main.remove(program.main["b"])
    assert "_class" not in written(program).graph_def.node[-1].attr
