import shutil

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from graphopt import InputError
from tests.support import weights


@pytest.mark.parametrize("outputs", ["sine,cosine", " sine, cosine,", ["sine:0", "cosine"]])
def test_names_are_a_list_or_text_with_commas(heads, outputs):
    model = graphopt.load(str(heads), inputs="hidden", outputs=outputs)
    (signature,) = graphopt.inspect(model).signatures.values()
    assert (list(signature.inputs), list(signature.outputs)) == (["hidden"], ["sine", "cosine"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": "absent"}, "no output named absent"),
        ({"outputs": "sine:1"}, "sine has no output 1"),
        ({"inputs": "absent"}, "no input named absent"),
        ({"tags": ["serve", "gpu"]}, r"tags serve,gpu\. Use --tags with: \(none\)"),
    ],
)
def test_a_name_that_the_graph_lacks(heads, options, message):
    with pytest.raises(InputError, match=message):
        graphopt.load(heads, **options)


def test_a_path_that_does_not_exist(tmp_path):
    with pytest.raises(InputError, match="absent does not exist"):
        graphopt.load(tmp_path / "absent")


def test_a_live_function_is_taken_with_a_copy_of_its_weights():
    kernel = tf.Variable(weights(3, 2))
    function = tf.function(lambda x: x @ kernel, autograph=False)
    model = graphopt.load(function, example_args=(tf.TensorSpec([None, 3]),))
    kernel.assign(tf.zeros([3, 2]))
    assert [ref.shape for ref in model.signatures["serving_default"].inputs.values()] == [(None, 3)]
    keys = model.weights.keys()
    (stored,) = (model.weights[key] for key in keys if model.weights.shape(key) == (3, 2))
    np.testing.assert_array_equal(stored, weights(3, 2))


def test_saving_after_the_source_is_gone_writes_nothing(dense, tmp_path):
    model = graphopt.load(shutil.copytree(dense, tmp_path / "model"))
    shutil.rmtree(tmp_path / "model")
    with pytest.raises(InputError, match="is gone, and its weights with it"):
        model.save(tmp_path / "out")
    assert list(tmp_path.iterdir()) == []
