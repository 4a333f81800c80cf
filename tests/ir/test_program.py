import pytest
import tensorflow as tf

import graphopt
from tests.support import save_model, weights


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    kernel = tf.Variable(weights(3, 2))
    folder = tmp_path_factory.mktemp("program") / "model"
    return save_model(folder, lambda x: x @ kernel, [None, 3], kernel=kernel)


def test_the_init_op_is_no_signature(saved):
    program = graphopt.load(saved).program
    assert list(program.signatures) == ["serving_default"]
    assert {node.op for node in program.init_nodes} == {"NoOp"}


def test_edits_of_a_copy_leave_the_original_alone(saved):
    model = graphopt.load(saved)
    text, keys, copy = model.to_text(), model.weights.keys(), model.program.copy()
    for function in copy.functions.values():
        for product in function.find("MatMul"):
            product.set_attr("transpose_a", True)
    clone = copy.clone_function(next(iter(copy.functions.values())))
    del copy.meta.signature_def["serving_default"], copy.weights[keys[0]]
    assert (model.to_text(), model.weights.keys()) == (text, keys)
    assert list(model.signatures) == ["serving_default"]
    assert copy.main.op_def(clone.name) is not None
    assert model.program.main.op_def(clone.name) is None


def test_each_clone_has_its_own_nodes_and_a_name_that_ends_in_a_number(saved):
    program = graphopt.load(saved).program
    (function,) = (f for f in program.functions.values() if f.find("MatMul"))
    first, second = program.clone_function(function), program.clone_function(function)
    assert len({function.name, first.name, second.name}) == 3
    assert first.name.rpartition("_")[2].isdecimal()
    assert program.functions[first.name] is first
    assert {node.graph for node in (*first, *first.arguments, *first.results)} == {first}
