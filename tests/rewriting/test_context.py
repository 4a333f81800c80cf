"""Analyses follow the graph, and an edit that is no rule has guards too."""

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from graphopt.rewriting import PassContext
from graphopt.rewriting.building import Builder
from graphopt.rewriting.replacing import replace_node
from tests.support import placeholder, run, save_graph


@pytest.fixture
def model(tmp_path):
    def build():
        x = placeholder(3)
        with tf.control_dependencies([tf.no_op("wait")]):
            tf.negative(x, "y")

    return graphopt.load(save_graph(tmp_path / "g.pb", build), outputs="y")


def test_facts_follow_an_edit_unless_they_are_held(model):
    context, main = PassContext(model.program), model.program.main
    assert context.facts is context.facts
    with context.editing():
        assert context.facts.of(main.value("y")).shape == (3,)
        main["x"].set_attr("shape", (5,))
        assert context.facts.of(main.value("y")).shape == (3,)
    assert context.facts.of(main.value("y")).shape == (5,)


def test_an_unreported_edit_is_validated_too(model, own_passes):
    graphopt.register_pass("sly")(
        lambda context: context.program.main.remove(context.program.main["x"])
    )
    with pytest.raises(graphopt.PassError, match="sly"):
        graphopt.rewrite(model, "sly", verify=False)


def test_a_replacement_keeps_the_waits_and_a_fetched_name(model):
    main = model.program.main
    new = Builder(main["y"]).op("Square", main.value("x"))
    replace_node(main["y"], [new])
    assert new.node.control_inputs == [main["wait"]]
    assert run(model, x=np.float32([1, 2, 3]))["y"].tolist() == [1, 4, 9]


def test_a_fed_node_is_not_replaced(model):
    x = model.program.main["x"]
    with pytest.raises(graphopt.PassError, match="feeds"):
        replace_node(x, [Builder(x).const([1.0, 2.0, 3.0])])
