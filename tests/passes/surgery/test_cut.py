import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from tests.support import op_counts, placeholder, run, save_graph, save_model, weights

FIRST, SECOND = weights(4, 2000), weights(2000, 3)
X = weights(2, 4)
HIDDEN = np.tanh(X @ FIRST)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Each layer is a call. The first asserts something, and the second is compiled."""
    first, second = tf.Variable(FIRST, name="encoder/kernel"), tf.Variable(SECOND)

    @tf.function
    def encode(x):
        tf.debugging.assert_less(x, 1e6)
        with tf.name_scope("encoder"):
            return tf.tanh(x @ first, name="hidden")

    @tf.custom_gradient
    def squash(x):
        return tf.sigmoid(x), lambda dy: dy * tf.sigmoid(x)

    @tf.function(jit_compile=True)
    def decide(hidden):
        with tf.name_scope("head"):
            return tf.nn.softmax(squash(tf.matmul(hidden, second, name="logits")))

    path = tmp_path_factory.mktemp("cut") / "model"
    return save_model(path, lambda x: {"y": decide(encode(x))}, [None, 4], a=first, b=second)


def loaded(path, **feeds):
    function = (kept := tf.saved_model.load(str(path))).signatures["serving_default"]
    assert list(kept.signatures) == ["serving_default"]
    return {key: value.numpy() for key, value in function(**feeds).items()}


def test_inner_tensors_become_the_signature_in_both_loaders(model, tmp_path):
    out = tmp_path / "out"
    result = graphopt.rewrite(model, "cut:inputs=encoder/hidden,outputs=logits+y", output=out)
    assert {c.runtime for c in result.verification.comparisons} == {"tf2", "session"}
    assert not result.verification.drift_expected
    assert result.model.signatures["serving_default"].inputs["hidden"].shape == (None, 2000)
    outputs = loaded(out, hidden=tf.constant(HIDDEN))
    assert outputs.keys() == {"logits", "y"}
    np.testing.assert_allclose(outputs["logits"], HIDDEN @ SECOND, atol=1e-3)
    assert "Tanh" not in graphopt.load(out).to_text()
    assert graphopt.inspect(out).parameters == SECOND.size


@pytest.mark.parametrize("name", ["hidden", "encoder/hidden:0", "encoder", "der/hidden"])
def test_each_spelling_finds_the_tensor(model, name):
    result = graphopt.rewrite(model, f"cut:outputs={name}", verify=False)
    np.testing.assert_allclose(run(result.model, x=X)["hidden"], HIDDEN, atol=1e-5)
    assert op_counts(result.model)["Softmax"] == 0


def test_every_name_in_a_cost_report_is_found(model):
    names = {op.name for op in graphopt.estimate(model).ops if op.op in ("MatMul", "Softmax")}
    result = graphopt.rewrite(model, f"cut:outputs={'+'.join(names)}", verify=False)
    assert run(result.model, x=X).keys() == {"matmul", "logits", "Softmax"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("outputs=encoder/hiden", "Try: encoder/hidden"),
        ("outputs=Identity", "could be"),
        ("outputs=hidden:2", "no output 2"),
        ("inputs=logits,outputs=hidden", "depends on logits"),
        ("", "cut needs a tensor"),
    ],
)
def test_a_wrong_name_gets_a_next_step(model, options, message):
    with pytest.raises(graphopt.InputError, match=message):
        graphopt.rewrite(model, f"cut:{options}", verify=False)


def test_a_wrong_cut_fails_verification(model, monkeypatch):
    from graphopt.passes.surgery import cut

    def spoil(context, detach=cut.drop_the_rest):
        for graph in context.program.graphs:
            for node in graph.find("Softmax"):
                graph.change_op(node, "LogSoftmax")
        detach(context)

    monkeypatch.setattr(cut, "drop_the_rest", spoil)
    with pytest.raises(graphopt.VerificationError, match="Output y"):
        graphopt.rewrite(model, "cut:inputs=hidden")


@pytest.mark.parametrize("feeds", [{"x": X}, {"hidden": HIDDEN}], ids=["old", "new"])
def test_later_passes_get_feeds_for_either_signature(model, feeds):
    passes = ["simplify", "cut:inputs=hidden", "no-xla", "rename:hidden=h,y=scores"]
    result = graphopt.rewrite(model, passes, inputs=feeds)
    assert {"h": (2, 2000)} not in [c.shapes for c in result.verification.comparisons]
    assert {"hidden": (2, 2000)} in [c.shapes for c in result.verification.comparisons]
    np.testing.assert_allclose(run(result.model, h=HIDDEN)["scores"], run(model, x=X)["y"], 1e-4)


def test_a_graph_gets_nodes_of_the_new_names(tmp_path):
    def build():
        with tf.name_scope("net"):
            left, right = tf.split(tf.nn.relu(placeholder(None, 4) - 0.1), 2, 1)
        tf.tanh(left * right + placeholder(2, name="shift"), name="y")

    graph = save_graph(tmp_path / "g.pb", build)
    out = graphopt.rewrite(graph, "cut:inputs=split:1,outputs=y", output=tmp_path / "o.pb").output
    signature = graphopt.inspect(out).signatures[""]
    assert (set(signature.inputs), set(signature.outputs)) == ({"net/x", "split", "shift"}, {"y"})


def test_a_tensor_in_a_loop_is_refused(tmp_path):
    def serve(x):
        return tf.while_loop(lambda i, _: i < 3, lambda i, x: (i + 1, tf.sin(x)), (0, x))[1]

    with pytest.raises(graphopt.InputError, match="inside a loop"):
        graphopt.rewrite(save_model(tmp_path / "m", serve, [2]), "cut:outputs=Sin")


def test_state_behind_the_cut_is_still_updated(tmp_path):
    total = tf.Variable([1.0, 2.0])

    def serve(x):
        seen = tf.multiply(total, x, name="seen")
        total.assign(tf.tanh(seen))
        return seen * 2

    model = save_model(tmp_path / "m", serve, [2], total=total)
    graphopt.rewrite(model, "cut:outputs=seen", output=tmp_path / "o")
    function = tf.saved_model.load(str(tmp_path / "o")).signatures["serving_default"]
    first, second = (function(x=tf.ones(2))["seen"] for _ in range(2))
    np.testing.assert_allclose(second, np.tanh(first), 1e-6)


def test_a_tf1_model_loses_its_training_and_still_loads(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x, kernel = placeholder(None, 4), v1.Variable(FIRST, use_resource=False)
        y = tf.reduce_sum(tf.tanh(x @ kernel, name="hidden"), 1)
        v1.train.AdamOptimizer().minimize(tf.square(y - placeholder(None, name="label")))
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"x": x}, {"y": y})
    result = graphopt.rewrite(tmp_path / "m", "cut:outputs=hidden", output=tmp_path / "o")
    assert "label" not in result.model.graph
    np.testing.assert_allclose(
        loaded(tmp_path / "o", x=tf.constant(X))["hidden"], HIDDEN, atol=1e-5
    )


def test_outputs_of_a_saved_model_point_to_the_cut(model, cli):
    outcome = cli("cost", model, "--outputs", "a,b", "--json")
    assert (outcome.code, "cut:outputs=a+b" in json.loads(outcome.out)["error"]) == (2, True)


def test_a_fed_inner_tensor_keeps_its_shape(tmp_path):
    graph = save_graph(tmp_path / "g.pb", lambda: tf.tanh(tf.abs(placeholder(None, 4), "h"), "y"))
    result = graphopt.rewrite(graph, "cut:inputs=h", inputs={"h": X}, output=tmp_path / "o.pb")
    assert graphopt.inspect(result.output).signatures[""].inputs["h"].shape == (None, 4)


def test_keras_metadata_goes_with_the_layers(model, tmp_path):
    (shutil.copytree(model, tmp_path / "m") / "keras_metadata.pb").write_bytes(b"")
    result = graphopt.rewrite(
        tmp_path / "m", "cut:outputs=hidden", output=tmp_path / "o", verify=False
    )
    assert "keras-metadata" not in [caveat.kind for caveat in result.caveats]
    assert not (tmp_path / "o" / "keras_metadata.pb").exists()
