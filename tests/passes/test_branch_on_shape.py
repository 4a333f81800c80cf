import numpy as np
import pytest
import tensorflow as tf

import graphopt
from graphopt.errors import RunError
from graphopt.rewriting import Any, Op, apply_rules, rule
from graphopt.targets.tensorflow.loaders import tensorflow_loader
from tests.support import op_counts, placeholder, rewrite, run, save_graph, save_model, weights

BRANCH = "branch-on-shape:x=1,200+4,200"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    kernel, large = tf.Variable(weights(200, 200) / 9), weights(200, 200, seed=1) / 9

    def serve(x):
        def step(i, state):
            return i + 1, tf.tanh(state @ kernel)

        return {"y": tf.tanh(tf.while_loop(lambda i, _: i < 2, step, (0, x))[1] @ large) * 2}

    return save_model(tmp_path_factory.mktemp("b") / "model", serve, [None, 200], kernel=kernel)


@pytest.mark.parametrize("how", ["", ",whole=true"])
def test_only_the_timed_shapes_need_xla(model, tmp_path, how):
    passes = ["simplify", BRANCH, f"jit-cluster:timed_only=true{how}"]
    result = graphopt.rewrite(model, passes, output=tmp_path / "out")
    assert {(1, 200), (4, 200)} <= {c.shapes["x"] for c in result.verification.comparisons}
    signature = result.model.signatures["serving_default"]
    with tensorflow_loader(result.output, "serving", ("serve",)).opened() as without_xla:
        for rows in (2, 8):
            x = weights(rows, 200)
            got = without_xla.run(signature, {"x": x})["y"]
            np.testing.assert_allclose(got, run(model, x=x)["y"], atol=1e-5)
        for rows in (1, 4):
            with pytest.raises(RunError, match="XLA compilation disabled"):
                without_xla.run(signature, {"x": weights(rows, 200)})


def test_both_arms_share_the_weights(model):
    plain, branched = (rewrite(model, "simplify", *more).model for more in ([], [BRANCH]))
    before, after = (graphopt.inspect(each) for each in (plain, branched))
    assert after.variable_bytes == before.variable_bytes
    assert after.constant_bytes < 1.1 * before.constant_bytes


@pytest.mark.parametrize("inputs", [None, {"x": weights(2, 200)}])
def test_verification_reaches_the_timed_copy(model, own_passes, inputs):
    swap = rule(Op("Tanh", Any("x")), checked=False)(lambda rw, x: rw.op("Sigmoid", x))
    graphopt.register_pass("wrong")(lambda context: apply_rules(context, [swap]))
    passes = ["branch-on-shape:x=23,200", "wrong:timed_only=true"]
    with pytest.raises(graphopt.VerificationError):
        graphopt.rewrite(model, passes, inputs=inputs)
    wrong, x = graphopt.rewrite(model, passes, verify=False).model, weights(22, 200)
    np.testing.assert_allclose(run(wrong, x=x)["y"], run(model, x=x)["y"], atol=1e-5)


def test_without_a_branch_nothing_is_timed_only(model):
    assert (
        not graphopt.rewrite(model, "jit-cluster:timed_only=true", verify=False).passes[0].applied
    )


def test_a_bare_graph_of_unknown_rank_branches(tmp_path):
    def build():
        x = tf.compat.v1.placeholder(tf.float32, None, "x")
        tf.identity(tf.tanh(x) * placeholder(name="scale") + 1, "y")

    path = save_graph(tmp_path / "g.pb", build)
    result = graphopt.rewrite(path, ["branch-on-shape:x=2,2", "jit-cluster:timed_only=true"])
    assert op_counts(result.model)["StatelessIf"] == 1
    for shape in [(), (2,), (2, 2), (2, 2, 2)]:
        x = np.asarray(weights(*shape))
        got = run(result.model, x=x, scale=np.array(3, np.float32))["y"]
        np.testing.assert_allclose(got, np.tanh(x) * 3 + 1, atol=1e-5)


def test_a_flag_with_a_default_can_still_be_fed(tmp_path):
    def build():
        scale = tf.compat.v1.placeholder_with_default(2.0, (), "scale")
        tf.identity(tf.tanh(placeholder(None)) * scale, "y")

    inputs = {"x": weights(2), "scale": np.float32(3)}
    model = rewrite(
        save_graph(tmp_path / "g.pb", build), "branch-on-shape:x=2", inputs=inputs
    ).model
    for x in (weights(2), weights(3)):
        got = run(model, x=x, scale=np.array(5, np.float32))["y"]
        np.testing.assert_allclose(got, np.tanh(x) * 5, atol=1e-5)


def test_a_write_happens_once(tmp_path):
    count = tf.Variable(0.0)
    model = save_model(tmp_path / "model", lambda x: x + count.assign_add(1), [None], count=count)
    assert op_counts(rewrite(model, "simplify", "branch-on-shape:x=1").model)["If"] == 1


def test_without_a_shape_it_only_says_so(model):
    (report,) = graphopt.rewrite(model, "branch-on-shape", verify=False).passes
    assert (report.applied, "Add --shape" in report.notes[0]) == (0, True)


@pytest.mark.parametrize("options", [":x=?,200"])
def test_shapes_must_be_whole(model, options):
    with pytest.raises(graphopt.InputError, match="whole shapes"):
        graphopt.rewrite(model, f"branch-on-shape{options}")


def test_a_tf1_model_keeps_its_initialiser_and_its_other_signature(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x, z, values = placeholder(None, 3), placeholder(None, 3, name="z"), tf.constant(weights(3))
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([0, 1, 2], values), 0)
        describe = v1.saved_model.predict_signature_def
        signatures = {
            "serving_default": describe({"x": x}, {"y": tf.tanh(x * values)}),
            "other": describe({"z": z}, {"y": tf.exp(z) + table.lookup(tf.range(3))}),
        }
        builder = v1.saved_model.Builder(str(tmp_path / "model"))
        builder.add_meta_graph_and_variables(
            session, ["serve"], signatures, main_op=v1.tables_initializer()
        )
        builder.save()
    passes = ["branch-on-shape:x=2,3", "jit-cluster:whole=true,timed_only=true"]
    result = graphopt.rewrite(tmp_path / "model", passes, output=tmp_path / "out")
    assert [report.applied for report in result.passes] == [1, 1]
    assert graphopt.verify(tmp_path / "model", result.output, signature="other").ok
