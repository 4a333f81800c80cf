import numpy as np
import pytest
import tensorflow as tf

import graphopt
from tests.support import placeholder, run, save_graph, save_model, weights


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    module = tf.Module()
    module.scale = tf.Variable(weights(3))
    specs = [tf.TensorSpec([None, 3])] * 2
    module.mix = tf.function(lambda a, b: {"p": a * module.scale - b, "q": a + b}, specs)
    module.twice = tf.function(lambda a: 2 * a * module.scale, specs[:1])
    path = tmp_path_factory.mktemp("renaming") / "model"
    signatures = {"serving_default": module.mix, "twice": module.twice}
    tf.saved_model.save(module, str(path), signatures)
    return path


def test_names_may_change_places_and_the_rest_stays(model, tmp_path):
    graphopt.rewrite(model, "rename:a=z,b=a,p=q,q=p", output=tmp_path / "o")
    loaded, first, second = tf.saved_model.load(str(tmp_path / "o")), weights(2, 3), weights(1, 3)
    with tf.GradientTape() as tape:
        outputs = loaded.signatures["serving_default"](z=tf.constant(first), a=tf.constant(second))
    np.testing.assert_allclose(outputs["q"], first * weights(3) - second, 1e-6)
    np.testing.assert_allclose(tape.gradient(outputs["q"], loaded.scale), first.sum(0), 1e-6)
    np.testing.assert_allclose(loaded.twice(first), 2 * first * weights(3), 1e-6)


@pytest.mark.parametrize(
    ("passes", "left"),
    [
        (["signatures:keep=twice"], ["twice"]),
        (["signatures:drop=twice"], ["serving_default"]),
        (["rename:serving_default=mix"], ["mix", "twice"]),
        (["signatures:keep=twice", "rename:twice=serving_default"], ["serving_default"]),
    ],
)
def test_signatures_are_kept_dropped_and_renamed(model, tmp_path, passes, left):
    graphopt.rewrite(model, passes, output=tmp_path / "o")
    assert sorted(tf.saved_model.load(str(tmp_path / "o")).signatures) == left
    assert list(graphopt.load(tmp_path / "o").signatures) == left


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("rename:c=d", "nothing named c"),
        ("rename:a=b", "Both a and b"),
        ("rename:serving_default=twice", "signatures:drop=twice"),
        ("signatures:keep=other", "Choose from"),
        ("signatures:drop=twice+serving_default", "every signature"),
        ("nchw-inputs", "four axes"),
    ],
)
def test_bad_names_are_refused(model, given, message):
    with pytest.raises(graphopt.InputError, match=message):
        graphopt.rewrite(model, given, verify=False)


def test_a_graphs_nodes_are_renamed(tmp_path):
    graph = save_graph(tmp_path / "g.pb", lambda: tf.tanh(tf.abs(placeholder(3), "image"), "n/y"))
    graphopt.rewrite(graph, "rename:x=image,n/y=score", output=tmp_path / "o.pb")
    outputs = run(tmp_path / "o.pb", image=weights(3))
    np.testing.assert_allclose(outputs["score"], np.tanh(np.abs(weights(3))), 1e-6)


def test_a_sparse_input_stays_sparse(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        bag = v1.sparse_placeholder(tf.float32, [None, 4])
        total = tf.sparse.reduce_sum(bag, 1)
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"s": bag}, {"y": total})
    result = graphopt.rewrite(tmp_path / "m", "rename:s=bag")
    assert (
        result.model.program.meta.signature_def["serving_default"]
        .inputs["bag"]
        .HasField("coo_sparse")
    )


def test_images_are_taken_with_their_channels_first(tmp_path):
    kernel = weights(3, 3, 2, 4)
    model = save_model(
        tmp_path / "m", lambda x: tf.nn.conv2d(x, kernel, 1, "SAME"), [None, 5, 6, 2]
    )
    result, x = graphopt.rewrite(model, "nchw-inputs"), weights(1, 5, 6, 2)
    got = run(result.model, x=x.transpose(0, 3, 1, 2))["output_0"]
    np.testing.assert_allclose(got, run(model, x=x)["output_0"], atol=1e-5)
