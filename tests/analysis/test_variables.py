import numpy as np
import pytest
import tensorflow as tf

import graphopt
from graphopt.analysis.entry_points import select_signature
from graphopt.analysis.facts import Facts
from graphopt.analysis.setters import settable_variables
from graphopt.analysis.variables import Variables
from graphopt.cost.estimating import parameter_count
from tests.support import placeholder, save_model, weights

v1 = tf.compat.v1
VALUES = {"first": weights(3, 3), "second": weights(3, 3, seed=1), "unread": weights(5)}


def key(name):
    return f"{name}/.ATTRIBUTES/VARIABLE_VALUE"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """Its variables all have one name, and two have one shape, so only the wiring tells."""
    held = {name: tf.Variable(value, name="w") for name, value in VALUES.items()}
    reset = tf.function(lambda: held["second"].assign(tf.eye(3)), (), autograph=False)

    def serve(x):
        return (x @ held["second"] - x @ held["first"]) @ held["second"] + weights(3)

    folder = tmp_path_factory.mktemp("variables") / "model"
    return graphopt.load(save_model(folder, serve, [None, 3], reset=reset, **held)).program


def test_both_loaders_variables_have_their_keys(program):
    variables, expected = Variables(program), sorted(map(key, VALUES))
    assert sorted(variables.keys.values()) == sorted(variables.object_keys.values()) == expected


def test_each_read_is_traced_to_the_value_that_it_gets(program):
    (function,) = (f for f in program.functions.values() if f.find("Sub"))
    facts = Facts(program)
    for product, name in zip(function.find("Sub")[0].inputs, ["second", "first"], strict=True):
        handle = facts.of(product.node.inputs[1].node.inputs[0]).handle
        np.testing.assert_array_equal(program.weights[handle.variable], VALUES[name])


def test_only_what_an_exported_function_assigns_is_settable(program):
    assert settable_variables(Facts(program)) == {key("second")}


def test_parameters_are_what_the_signature_reads_each_once(program):
    assert parameter_count(program, select_signature(program)) == 9 + 9


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_v1_saver_may_rename_and_partition(tmp_path, use_resource):
    with tf.Graph().as_default(), v1.Session() as session:
        whole = v1.get_variable("whole", [4], use_resource=use_resource)
        halves = v1.fixed_size_partitioner(2)
        parted = v1.get_variable("parted", [4], partitioner=halves, use_resource=use_resource)
        placeholder(4) * whole + parted
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(tmp_path / "model"))
        saver = v1.train.Saver({"renamed": whole, "parted": parted})
        builder.add_meta_graph_and_variables(session, ["serve"], saver=saver)
        builder.save()
    keys = Variables(graphopt.load(tmp_path / "model").program).keys
    assert {node.name: key for node, key in keys.items()} == {"whole": "renamed"}
