import numpy as np
import pytest
import tensorflow as tf

import graphopt
from graphopt.passes.simplify import folding
from tests.support import (
    decline_reasons,
    op_counts,
    placeholder,
    rewrite,
    run,
    save_graph,
    save_model,
    weights,
)


@pytest.fixture
def simplified(tmp_path):
    """The verified result for a graph `y = function(x)`, with only its computing ops counted."""

    def make(function, *shape):
        path = save_graph(tmp_path / "g.pb", lambda: tf.sin(function(placeholder(*shape)), "y"))
        counts = op_counts(rewrite(path, "simplify", outputs="y").model)
        return {op: n for op, n in counts.items() if op not in ("Placeholder", "Const", "Sin")}

    return make


def test_constants_fold(simplified):
    assert simplified(lambda x: x * tf.tanh(tf.constant(weights(3)) + 1), None, 3) == {"Mul": 1}


def test_tensordot_becomes_a_plain_product_with_a_dynamic_batch(simplified):
    counts = simplified(lambda x: tf.tensordot(x, weights(4, 6), 1), None, 5, 4)
    assert counts == {"Reshape": 2, "MatMul": 1}


def test_tensordot_keeps_two_dynamic_axes_apart(tmp_path):
    kernel, x = weights(4, 6), weights(2, 5, 4)
    path = save_graph(
        tmp_path / "g.pb", lambda: tf.tensordot(placeholder(None, None, 4), kernel, 1, name="y")
    )
    model = rewrite(path, "simplify").model
    assert op_counts(model).keys().isdisjoint({"GatherV2", "Prod", "Transpose", "ConcatV2"})
    np.testing.assert_allclose(run(model, x=x)["y"], x @ kernel, atol=1e-5)


def test_repeated_work_is_merged_but_random_draws_are_not(simplified):
    def function(x):
        return tf.exp(x) * tf.exp(x) + tf.random.uniform([3], seed=1) * tf.random.uniform(
            [3], seed=1
        )

    counts = simplified(function, None, 3)
    assert (counts["Exp"], counts["RandomUniform"]) == (1, 2)


def test_transposes_merge_in_the_right_order_or_cancel(simplified):
    def there_and_back(x):
        return tf.transpose(tf.transpose(x, [1, 2, 0]), [2, 0, 1])

    def onward(x):
        return tf.transpose(tf.transpose(x, [1, 2, 0]), [0, 2, 1])

    assert simplified(there_and_back, 3, 3, 3) == {}
    assert simplified(onward, 3, 3, 3) == {"Transpose": 1}


def test_reshapes_identities_and_dead_nodes_go(simplified):
    def function(x):
        tf.exp(x)
        flat = tf.identity(tf.reshape(x, [tf.shape(x)[0], 12]))
        return tf.reshape(tf.expand_dims(flat, 1), [-1, 3, 4]) * 1.0 + 0.0

    assert simplified(function, None, 3, 4) == {}


def test_a_zero_that_broadcasts_stays(simplified):
    assert simplified(lambda x: x + np.zeros((2, 3), np.float32), 1, 3) == {"AddV2": 1}


def test_a_known_branch_is_taken(simplified):
    def function(x):
        return tf.cond(tf.shape(x)[1] > 2, lambda: tf.exp(x), lambda: tf.tanh(x))

    assert simplified(function, None, 3) == {"Exp": 1}


def test_calls_are_inlined_unless_they_ask_to_stay(tmp_path):
    plain = tf.function(lambda x: tf.exp(x))
    kept = tf.function(lambda x: tf.tanh(x), experimental_attributes={"_noinline": True})
    compiled = tf.function(lambda x: x * x, jit_compile=True)
    path = save_graph(tmp_path / "g.pb", lambda: compiled(kept(plain(placeholder(None, 3)))))
    result = rewrite(path, "simplify")
    assert op_counts(result.model)["PartitionedCall"] == 2
    assert decline_reasons(result) == {
        "the function is compiled with XLA",
        "the function is marked _noinline",
    }


def test_side_effects_keep_their_order_through_inlining(tmp_path):
    state = tf.Variable(1.0)
    double = tf.function(lambda: state.assign(state * 2))
    add = tf.function(lambda x: state.assign_add(x))

    def serve(x):
        before = state.read_value()
        double(), add(x), double()
        return {"before": before, "after": state.read_value()}

    model = rewrite(save_model(tmp_path / "m", serve, [], state=state), "simplify").model
    assert op_counts(model)["StatefulPartitionedCall"] == 1
    assert run(model, x=np.float32(3)) == {"before": 1, "after": 10}


def test_an_assertion_still_fails(tmp_path):
    check = tf.function(lambda x: (tf.debugging.assert_positive(x, "must be positive"), x)[1])
    path = save_model(tmp_path / "m", lambda x: (check(x), tf.identity(x))[1], [])
    with pytest.raises(graphopt.InputError, match="must be positive"):
        run(rewrite(path, "simplify").model, x=np.float32(-1))


def test_custom_and_stopped_gradients_are_kept(tmp_path):
    tripled = tf.custom_gradient(lambda x: (tf.identity(x), lambda dy: 3 * dy))
    inner = tf.function(lambda x: tripled(x) + tf.stop_gradient(x))
    path = save_model(tmp_path / "m", lambda x: inner(x), [])
    rewrite(path, "simplify").save(tmp_path / "out")
    x = tf.constant(2.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.saved_model.load(str(tmp_path / "out")).serve(x)
    assert tape.gradient(y, x) == 3


def test_a_v1_loop_still_runs_under_grappler(tmp_path):
    def build():
        tf.while_loop(lambda i, _: i < 3, lambda i, v: (i + 1, v + v), (0, placeholder(2)))

    tf.compat.v1.disable_control_flow_v2()
    try:
        path = save_graph(tmp_path / "g.pb", build)
    finally:
        tf.compat.v1.enable_control_flow_v2()
    outputs = run(rewrite(path, "simplify").model, x=np.float32([1, 2]))
    assert outputs["while/Exit_1"].tolist() == [8, 16]


def test_a_copy_of_a_v1_variable_stays_a_copy(tmp_path):
    def build():
        variable = tf.compat.v1.Variable(weights(3), use_resource=False)
        tf.sin(variable + 0.0, "y")

    model = rewrite(save_graph(tmp_path / "g.pb", build), "simplify", outputs="y").model
    assert op_counts(model)["AddV2"] == 1


def test_a_large_fill_is_not_written_out(simplified):
    counts = simplified(lambda x: x + tf.reduce_max(x * tf.fill([2000, 3], 2.0), 0), 3)
    assert counts["Fill"] == 1


def test_folding_stops_at_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(folding, "MAX_FOLDED_BYTES", 1000)
    path = save_graph(tmp_path / "g.pb", lambda: placeholder(500) + tf.exp(weights(500)))
    (reason,) = decline_reasons(rewrite(path, "simplify"))
    assert "folding limit" in reason


def test_a_long_chain_needs_no_recursion(tmp_path):
    graph_def = tf.compat.v1.GraphDef()
    float_type = tf.compat.v1.AttrValue(type=tf.float32.as_datatype_enum)
    graph_def.node.add(name="n0", op="Placeholder", attr={"dtype": float_type})
    for i in range(1, 3000):
        op = "Identity" if i % 2 else "Neg"
        graph_def.node.add(name=f"n{i}", op=op, input=[f"n{i - 1}"], attr={"T": float_type})
    (tmp_path / "g.pb").write_bytes(graph_def.SerializeToString())
    model = graphopt.rewrite(tmp_path / "g.pb", "simplify", verify=False).model
    assert op_counts(model)["Identity"] == 1


def test_buffers_that_are_updated_in_place_stay_apart(tmp_path):
    def build():
        x = placeholder(1, 3)
        buffers = [tf.raw_ops.DeepCopy(x=x) for _ in range(2)]
        first = tf.raw_ops.InplaceAdd(x=buffers[0], i=[0], v=x)
        with tf.control_dependencies([first]):
            again = tf.raw_ops.InplaceAdd(x=buffers[0], i=[0], v=x)
        tf.concat([again, tf.raw_ops.InplaceSub(x=buffers[1], i=[0], v=3 * x)], 0, "y")
        tf.raw_ops.InplaceUpdate(x=tf.zeros([1, 3]), i=[0], v=tf.ones([1, 3]))

    path = save_graph(tmp_path / "g.pb", build)
    model = graphopt.rewrite(path, "simplify", outputs="y", verify=False).model
    ops = [node.op for node in model.program.main]
    assert [ops.count(op) for op in ("DeepCopy", "InplaceAdd", "InplaceUpdate")] == [2, 2, 1]
    np.testing.assert_array_equal(run(model, x=np.ones((1, 3), "f"))["y"], [[3] * 3, [-2] * 3])
