import numpy as np
import pytest
import tensorflow as tf

import graphopt
from graphopt.targets.tensorflow.loaders import tensorflow_loader
from tests.support import (
    decline_reasons,
    op_counts,
    placeholder,
    rewrite,
    save_graph,
    save_model,
    served_nodes,
    weights,
)

STORE = "store-weights:min_bytes=64"
X = weights(2, 4)


def stored_shapes(path):
    listed = tf.train.list_variables(str(path / "variables" / "variables"))
    return sorted(shape for _, shape in listed if shape)


def output(loaded):
    return loaded.signatures["serving_default"](x=tf.constant(X))["output_0"]


@pytest.fixture(scope="module")
def folded(tmp_path_factory):
    """The kernel and the scale fold into a constant. The last variable is still read."""
    folder = tmp_path_factory.mktemp("folded")
    parts = [tf.Variable(weights(*shape)) for shape in [(4, 300), (300,), (300, 3)]]
    serve = lambda x: tf.tanh(x @ parts[0] * parts[1]) @ parts[2]  # noqa: E731
    save_model(folder / "before", serve, [None, 4], parts=parts)
    rewrite(folder / "before", "fold-affine", STORE).save(folder / "after")
    return folder / "after", output(tf.saved_model.load(folder / "before"))


def test_a_large_unread_variable_leaves_its_place_empty(folded):
    path, expected = folded
    loaded = tf.saved_model.load(path)
    assert stored_shapes(path) == [[0], [4, 300], [300], [300, 3]]
    assert [part.shape for part in loaded.parts] == [(0,), (300,), (300, 3)]
    assert len(loaded.signatures["serving_default"].captured_inputs) == 2
    np.testing.assert_allclose(output(loaded), expected, atol=1e-4)
    np.testing.assert_allclose(loaded.serve(X), expected, atol=1e-4)


def test_the_result_can_be_saved_again(folded, tmp_path):
    path, expected = folded
    loaded = tf.saved_model.load(path)
    tf.saved_model.save(loaded, tmp_path, loaded.signatures)
    np.testing.assert_allclose(output(tf.saved_model.load(tmp_path)), expected, atol=1e-4)


def test_a_session_restores_and_saves_the_new_variables(folded, tmp_path):
    path, expected = folded
    model = graphopt.load(path)
    saver = model.program.meta.saver_def
    with tensorflow_loader(path, "session", ("serve",)).opened() as runner:
        found = runner.run(model.signatures["serving_default"], {"x": X})
        prefix = tmp_path / "variables" / "variables"
        prefix.with_name("variables_temp").mkdir(parents=True)
        runner.session.run(saver.save_tensor_name, {saver.filename_tensor_name: str(prefix)})
    np.testing.assert_allclose(found["output_0"], expected, atol=1e-4)
    assert stored_shapes(tmp_path) == stored_shapes(path)


def test_constants_in_loops_branches_and_calls_share_one_variable(tmp_path):
    inner = tf.function(lambda x: tf.tanh(x @ weights(4, 4)), autograph=False, jit_compile=True)

    def step(i, x):
        return i + 1, tf.cond(i > 0, lambda: inner(x), lambda: x @ weights(4, 4))

    def serve(x):
        return tf.while_loop(lambda i, x: i < 3, step, (0, x))[1]

    result = rewrite(save_model(tmp_path / "m", serve, [None, 4]), STORE)
    assert stored_shapes(result.save(tmp_path / "out")) == [[4, 4]]
    constants = [node for node in served_nodes(result.model) if node.op == "Const"]
    assert max(node.attr("value").size for node in constants) < 16
    assert op_counts(result.model)["While"] == 1


def test_a_variable_that_another_function_reads_stays(tmp_path):
    kernel = tf.Variable(weights(4, 5))
    other = tf.function(lambda: kernel * 2, input_signature=[], autograph=False)
    path = save_model(tmp_path / "m", lambda x: x @ kernel * 3, [None, 4], k=kernel, other=other)
    result = rewrite(path, "fold-affine", "drop-unread-weights")
    loaded = tf.saved_model.load(result.save(tmp_path / "out"))
    assert not loaded.signatures["serving_default"].captured_inputs
    np.testing.assert_array_equal(loaded.other(), kernel * 2)


def test_a_graph_without_a_checkpoint_keeps_its_constants(tmp_path):
    path = save_graph(tmp_path / "g.pb", lambda: placeholder(2, 4) @ weights(4, 4))
    assert decline_reasons(rewrite(path, STORE)) == {"only a TF2 SavedModel can take new variables"}
