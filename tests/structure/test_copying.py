import io
import json

import networkx as nx
import pytest
import tensorflow as tf

import graphopt
from graphopt.measure.timing.profiling import KernelTime, Profile
from tests.support import placeholder, save_graph, save_model, weights


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """One function called twice, a loop of three steps and a branch."""
    kernel = tf.Variable(weights(4, 4), name="kernel")
    dense = tf.function(lambda x: tf.matmul(x, kernel, transpose_b=True))

    def serve(x):
        for name in ("first", "second"):
            with tf.name_scope(name):
                x = dense(x)
        _, x = tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.tanh(y)), (0, x))
        return {"y": tf.cond(tf.reduce_sum(x) > 0, lambda: tf.sin(x), lambda: tf.cos(x))}

    folder = tmp_path_factory.mktemp("copy") / "model"
    return graphopt.load(save_model(folder, serve, [None, 4], kernel=kernel))


def having(graph, op):
    return {name: data for name, data in graph.nodes(data=True) if data["op"] == op}


def total(graph, key):
    return sum(value for _, value in graph.nodes(data=key, default=0))


def test_calls_give_way_to_their_bodies(model):
    graph = graphopt.to_networkx(model, shapes={"x": (5, 4)})
    products = having(graph, "MatMul")
    assert list(products) == ["first/MatMul", "second/MatMul"]
    expected = {"layer": "second", "shape": "[5,4]", "dtype": "float32", "macs": 80}
    assert products["second/MatMul"].items() >= (expected | {"attr:transpose_b": "True"}).items()
    assert "attr:transpose_a" not in products["second/MatMul"]
    assert not having(graph, "StatefulPartitionedCall")
    stops = ["serving_default_x", "first/MatMul", "while/Tanh", "cond/Cos", "output y"]
    assert all(nx.has_path(graph, a, b) for a, b in nx.utils.pairwise(stops))
    assert graph.nodes["while/Tanh"]["runs"] == 3
    assert graph.nodes["kernel"]["layer"] == "first"


@pytest.mark.parametrize("flatten", [True, False])
def test_networkx_writes_it_and_no_cost_is_lost(model, flatten):
    graph = graphopt.to_networkx(model, flatten=flatten)
    nx.write_graphml(graph, file := io.BytesIO())
    for back in (
        nx.parse_graphml(file.getvalue(), force_multigraph=True),
        nx.node_link_graph(json.loads(json.dumps(nx.node_link_data(graph)))),
    ):
        assert dict(back.nodes(data="op")) == dict(graph.nodes(data="op"))
        assert back.number_of_edges() == graph.number_of_edges()
    assert [data["macs"] for data in having(graph, "MatMul").values()] == [[32], [16, 16]][flatten]
    ops = graphopt.estimate(model).ops
    assert total(graph, "predicted_seconds") == pytest.approx(sum(o.predicted_seconds for o in ops))


def test_without_costs_unknown_sizes_stay_unknown(model):
    data = graphopt.to_networkx(model, costs=False).nodes["first/MatMul"]
    assert data["shape"] == "[?,4]"
    assert "macs" not in data


def test_measured_times_go_to_their_nodes(model):
    kernels = [KernelTime("second/MatMul", "MatMul", 1, 3.0, 1), KernelTime("new", "X", 1, 2.0, 1)]
    measured = Profile(6.0, "tf2", 1, kernels, graphopt.estimate(model), [])
    graph = graphopt.to_networkx(model, costs=measured)
    assert graph.nodes["second/MatMul"]["measured_seconds"] == total(graph, "measured_seconds") == 3
    assert (graph.graph["measured_seconds"], graph.graph["unplaced_seconds"]) == (6, 2)


def test_a_v1_loop_keeps_its_cycle(tmp_path):
    def build():
        tf.compat.v1.while_loop(lambda x: x < 9, lambda x: x * 2, [placeholder()])

    tf.compat.v1.disable_control_flow_v2()
    try:
        graph = graphopt.to_networkx(save_graph(tmp_path / "loop.pb", build))
    finally:
        tf.compat.v1.enable_control_flow_v2()
    assert graph.has_edge("while/NextIteration", "while/Merge")
    assert nx.has_path(graph, "while/Merge", "while/NextIteration")


def test_unknown_ops_and_bytes_that_xml_refuses(tmp_path):
    graph_def = tf.compat.v1.GraphDef()
    graph_def.node.add(
        name="a\x1b", op="Homemade", attr={"mode": tf.compat.v1.AttrValue(s=b"\x00\xff")}
    )
    graph_def.node.add(name="b", op="Homemade", input=["a\x1b:2"])
    (tmp_path / "g.pb").write_bytes(graph_def.SerializeToString())
    nx.write_graphml(graphopt.to_networkx(tmp_path / "g.pb"), tmp_path / "g.graphml")
    graph = nx.read_graphml(tmp_path / "g.graphml")
    assert graph.nodes["a\\x1b"]["attr:mode"].startswith("\\x00\\udcff #")
    assert graph["a\\x1b"]["b"]["port"] == 2


def test_a_graph_that_cannot_be_priced_says_why(tmp_path):
    graph = graphopt.to_networkx(save_graph(tmp_path / "g.pb", lambda: tf.no_op("idle")))
    assert list(graph) == ["idle"]
    assert "no output to estimate" in graph.graph["no_costs"]


def test_a_shape_for_no_input_is_refused(model):
    with pytest.raises(graphopt.InputError, match="no input named z"):
        graphopt.to_networkx(model, shapes={"z": (1, 4)})
