import pytest
import tensorflow as tf

import graphopt
from tests.support import decline_reasons, op_counts, placeholder, rewrite, save_graph, weights

v1 = tf.compat.v1


@pytest.fixture(params=["Switch", "If"])
def control_flow(request):
    (v1.disable_control_flow_v2 if request.param == "Switch" else v1.enable_control_flow_v2)()
    yield request.param
    v1.enable_control_flow_v2()


def flagged():
    x, training = placeholder(None, 4), v1.placeholder_with_default(False, (), "training")

    def serving():
        return tf.cond(tf.reduce_sum(x) > 0, lambda: x * weights(4), lambda: tf.sin(x))

    y = tf.cond(training, lambda: tf.nn.dropout(x, 0.5), serving)
    tf.identity(tf.cond(training, lambda: tf.exp(y), lambda: tf.tanh(y)), "y")


def test_only_the_serving_branches_stay(tmp_path, control_flow):
    result = rewrite(save_graph(tmp_path / "g.pb", flagged), "drop-training", outputs=["y"])
    counts = op_counts(result.model)
    assert (counts["RandomUniform"], counts["Exp"], counts["Tanh"]) == (0, 0, 1)
    assert counts["Merge"] + counts["If"] + counts["StatelessIf"] == 1
    assert result.passes[0].notes == ["Feeding training no longer has an effect."]


def old_dropout(x, keep):
    return x / keep * tf.floor(keep + (tf.random.uniform(tf.shape(x)) * 1.0 + 0.0))


@pytest.mark.parametrize(
    "dropout",
    [
        old_dropout,
        lambda x, keep: tf.nn.dropout(x, 1 - keep),
        lambda x, keep: x * tf.cast(tf.random.uniform([1, 4]) >= 1 - keep, x.dtype),
    ],
)
def test_dropout_that_keeps_everything_goes(tmp_path, dropout):
    def build():
        tf.tanh(dropout(placeholder(None, 4), v1.placeholder_with_default(1.0, ())), "y")

    result = rewrite(save_graph(tmp_path / "g.pb", build), "drop-training", outputs=["y"])
    assert op_counts(result.model)["RandomUniform"] == 0


@pytest.mark.parametrize(
    ("dropout", "reason"),
    [
        (lambda x: tf.nn.dropout(x, 0.5), "active"),
        (lambda x: old_dropout(x, placeholder(name="keep")), "not fixed"),
        (lambda x: x * tf.floor(1 + tf.random.uniform([3, 1, 4])), "larger"),
    ],
)
def test_other_dropout_stays(tmp_path, dropout, reason):
    path = save_graph(tmp_path / "g.pb", lambda: tf.tanh(dropout(placeholder(None, 4))))
    result = graphopt.rewrite(path, "drop-training", verify=False)
    assert op_counts(result.model)["RandomUniform"] == 1
    assert any(reason in text for text in decline_reasons(result))
