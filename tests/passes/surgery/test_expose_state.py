import numpy as np
import pytest
import tensorflow as tf

import graphopt
from tests.support import op_counts, placeholder, save_model, weights


def in_a_loop(state, x):
    def step(index):
        state.assign(tf.tanh(state + x[index]))
        return [index + 1]

    tf.while_loop(lambda index: index < 3, step, [0])


def in_a_branch(state, x):
    tf.cond(x[0, 0] > 0, lambda: state.assign_add(x), lambda: state.assign_sub(x * x))


UPDATES = {
    "assign": lambda state, x: state.assign(state * x),
    "call": lambda state, x: tf.function(lambda x: state.assign_add(x), jit_compile=True)(x),
    "loop": in_a_loop,
    "branch": in_a_branch,
    "scatter": lambda state, x: state.scatter_add(tf.IndexedSlices(x[:2], [2, 2])),
    "scatter-nd": lambda state, x: state.scatter_nd_update([[0, 1]], x[1, :1]),
    "slice": lambda state, x: state[1:, 0].assign(x[:2, 1]),
}


def stateful_model(path, update):
    state, gain = tf.Variable(weights(3, 2), name="net/state"), tf.Variable(weights(2))

    def serve(x):
        before = state * gain
        update(state, x)
        return {"y": before + tf.gather(state, [1, 2, 0])}

    return save_model(path, serve, [3, 2], state=state, gain=gain)


@pytest.mark.parametrize("update", UPDATES)
def test_the_caller_carries_the_state(tmp_path, update):
    model, out = stateful_model(tmp_path / "m", UPDATES[update]), tmp_path / "out"
    result = graphopt.rewrite(model, "expose-state", output=out)
    assert "exposed-state" in [caveat.kind for caveat in result.caveats]
    assert not [op for op in op_counts(result.model) if "Assign" in op]
    old, new = (tf.saved_model.load(str(path)) for path in (model, out))
    state = np.load(tmp_path / "out.state.npz")["net_state"]
    for seed in range(4):
        x = tf.constant(weights(3, 2, seed=seed))
        outputs = new.signatures["serving_default"](x=x, net_state=tf.constant(state))
        np.testing.assert_allclose(outputs["y"], old.serve(x)["y"], 1e-5)
        state = outputs["net_state_next"]


def test_the_file_follows_a_renaming_and_is_not_replaced_unasked(tmp_path):
    model = stateful_model(tmp_path / "m", UPDATES["assign"])
    passes = ["expose-state", "rename:net_state=file"]
    result = graphopt.rewrite(model, passes, output=tmp_path / "out")
    np.testing.assert_array_equal(np.load(tmp_path / "out.state.npz")["file"], weights(3, 2))
    assert graphopt.verify(model, tmp_path / "out").ok
    assert graphopt.verify(
        model, graphopt.rewrite(tmp_path / "out", "simplify").save(tmp_path / "s")
    )
    graphopt.rewrite(model, output=tmp_path / "s", force=True, verify=False)
    assert not (tmp_path / "s.state.npz").exists()
    (tmp_path / "again.state.npz").write_text("mine")
    with pytest.raises(graphopt.InputError, match="--force"):
        result.save(tmp_path / "again")
    assert not (tmp_path / "again").exists()


def test_a_tf1_counter(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        count = v1.Variable(5.0, name="count", use_resource=False)
        with tf.control_dependencies([v1.assign_add(count, x := placeholder())]):
            y = count * 2
        session.run(count.initializer)
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"x": x}, {"y": y})
    result = graphopt.rewrite(tmp_path / "m", "expose-state")
    assert list(result.model.signatures["serving_default"].outputs) == ["count_next", "y"]


def test_an_update_without_a_plain_form_is_named(tmp_path):
    def train(state, x):
        tf.raw_ops.ResourceApplyGradientDescent(var=state.handle, alpha=0.1, delta=x)

    with pytest.raises(graphopt.InputError, match="ResourceApplyGradientDescent"):
        graphopt.rewrite(stateful_model(tmp_path / "m", train), "expose-state")


def test_a_model_without_state_stays_as_it_is(tmp_path):
    result = graphopt.rewrite(save_model(tmp_path / "m", tf.tanh, [2]), "expose-state")
    assert (result.passes[0].applied, result.caveats) == (0, [])
