import pytest
import tensorflow as tf

from tests.support import placeholder, save_graph, save_model, weights


@pytest.fixture(scope="session")
def dense(tmp_path_factory):
    """A SavedModel of one product, from `x` of shape [?,3] to [?,2]."""
    kernel = tf.Variable(weights(3, 2))
    folder = tmp_path_factory.mktemp("dense") / "model"
    return save_model(folder, lambda x: x @ kernel, [None, 3], kernel=kernel)


@pytest.fixture(scope="session")
def heads(tmp_path_factory):
    """A GraphDef with `sine` and `cosine` of `hidden`, which is the negated `x`."""

    def build():
        hidden = tf.negative(placeholder(None, 3), "hidden")
        tf.sin(hidden, "sine")
        tf.cos(hidden, "cosine")

    return save_graph(tmp_path_factory.mktemp("heads") / "g.pb", build)
