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
    (caveat,) = result.passes[0].caveats
    assert caveat.kind == "baked-flag"
    assert "feeding training has no effect" in caveat.text


def normalised(x, mean, variance):
    return tf.nn.batch_normalization(x, mean, variance, weights(4), weights(4, seed=1), 1e-3)


def chosen_statistics(x, flag):
    measured = tuple(tf.nn.moments(x, [0]))
    stored = tf.constant(weights(4)), tf.constant(weights(4) ** 2)
    return normalised(x, *tf.cond(flag, lambda: measured, lambda: stored))


def fused_norm(x, flag):
    def norm(**options):
        return v1.nn.fused_batch_norm(x[:, None, None], weights(4), weights(4), **options)[0]

    stored = {"mean": weights(4), "variance": weights(4) ** 2, "is_training": False}
    return tf.cond(flag, norm, lambda: norm(**stored))


def descended(x, flag):
    bias = tf.Variable(0.0)
    return x + tf.cond(flag, lambda: bias.assign_sub(0.1 * tf.reduce_mean(x)), lambda: 0.0)


TRAINING = [
    chosen_statistics,
    fused_norm,
    descended,
    lambda x, flag: tf.cond(~flag, lambda: x, lambda: tf.nn.dropout(x, 0.5)),
    lambda x, flag: old_dropout(x, tf.cond(flag, lambda: 0.5, lambda: 1.0)),
    lambda x, flag: tf.cond(flag, lambda: normalised(x, *tf.nn.moments(x, [0])), lambda: x),
]


def with_flag(tmp_path, build, default=False):
    def whole():
        flag = v1.placeholder_with_default(default, (), "flag")
        tf.identity(build(placeholder(None, 4), flag), "y")

    path = save_graph(tmp_path / "g.pb", whole)
    return graphopt.rewrite(path, "drop-training", outputs=["y"], verify=False)


@pytest.mark.parametrize("build", TRAINING)
def test_a_flag_that_selects_training_work_is_fixed(tmp_path, control_flow, build):
    result = with_flag(tmp_path, build)
    assert [caveat.kind for caveat in result.passes[0].caveats] == ["baked-flag"]
    assert op_counts(result.model).keys().isdisjoint({"Merge", "If", "StatelessIf"})


def sampled(x):
    return tf.cast(tf.random.categorical(x, 4), x.dtype)


@pytest.mark.parametrize(
    "other",
    [
        tf.nn.softmax,
        sampled,
        lambda x: x - tf.reduce_mean(x, 0),
        lambda x: normalised(x, *tf.nn.moments(x, [1], keepdims=True)),
    ],
)
def test_any_other_flag_still_works(tmp_path, control_flow, other):
    result = with_flag(tmp_path, lambda x, flag: tf.cond(flag, lambda: other(x), lambda: x))
    assert (result.passes[0].applied_sites, result.passes[0].caveats) == ([], [])
    with v1.Session(graph=tf.Graph()) as session:
        path = result.save(tmp_path / "out.pb")
        v1.import_graph_def(v1.GraphDef.FromString(path.read_bytes()), name="")
        x = weights(3, 4)
        on, off = (session.run("y:0", {"x:0": x, "flag:0": flag}) for flag in (True, False))
    assert (off == x).all()
    assert (on != x).any()


@pytest.mark.parametrize(
    ("build", "default"),
    [
        (lambda x, flag: tf.cond(flag, lambda: x, lambda: tf.nn.dropout(x, 0.5)), False),
        (lambda x, level: x + level * tf.random.uniform([4]), 0.0),
        (lambda x, gain: tf.nn.dropout(x * gain, 0.5), 1.0),
    ],
)
def test_a_setting_that_is_merely_near_random_work_stays(tmp_path, control_flow, build, default):
    report = with_flag(tmp_path, build, default).passes[0]
    assert (report.applied_sites, report.caveats) == ([], [])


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


@pytest.mark.parametrize(
    "work",
    [
        lambda x, _: tf.nn.l2_normalize(x, 0),
        lambda x, _: (x - tf.reduce_mean(x)) * tf.math.rsqrt(tf.math.reduce_variance(x) + 1e-3),
        lambda x, position: x + position.assign_add(1.0),
    ],
    ids=["l2 norm", "standardised whole", "counter"],
)
def test_an_option_that_only_resembles_training_stays(tmp_path, control_flow, work):
    def build(x, flag):
        position = tf.Variable(0.0)
        return tf.cond(flag, lambda: work(x, position), lambda: x)

    assert not with_flag(tmp_path, build).passes[0].applied
