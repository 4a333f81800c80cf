import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import graphopt
from graphopt.analysis.frames import frames_in
from graphopt.analysis.loops import LOWERING
from tests.loops import COUNT, assert_same_gradients, loop_ops, repeat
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

H = weights(2, 4)


def hoist(path, **inputs):
    return rewrite(path, "hoist-slices", **({"inputs": inputs} if inputs else {}))


@pytest.fixture
def w():
    return tf.Variable(weights(4, 12) / 2)


def test_slice_of_a_variable_leaves_the_loop_and_still_trains(tmp_path, w):
    def model(h, n):
        return repeat(n, lambda _, h: tf.tanh(h @ (2 * w)[:, 4:8]), h)

    path = save_model(tmp_path / "m", model, [None, 4], COUNT, w=w)
    result = hoist(path, h=H, n=np.int32(3))
    assert loop_ops(result.model).keys().isdisjoint({"StridedSlice", "Mul", "ReadVariableOp"})
    np.testing.assert_array_equal(run(result.model, h=H, n=np.int32(0))["output_0"], H)
    assert_same_gradients(path, result.save(tmp_path / "out"), h=H, n=3)


def test_slice_leaves_two_loops_and_a_called_function(tmp_path, w):
    cell = tf.function(lambda h: tf.tanh(h @ w[:, :4]), autograph=False)

    def model(h):
        return repeat(2, lambda _, h: repeat(3, lambda _, h: cell(h), h) + 1, h)

    result = hoist(save_model(tmp_path / "m", model, [None, 4], w=w))
    assert loop_ops(result.model)["StridedSlice"] == 0
    assert op_counts(result.model)["StridedSlice"] == 1


def test_slice_by_the_outer_counter_leaves_only_the_inner_loop(tmp_path, w):
    def model(h):
        return repeat(3, lambda i, h: repeat(2, lambda _, h: h * w[:, i], h), h)

    result = hoist(save_model(tmp_path / "m", model, [2, 4], w=w))
    assert result.passes[0].applied == 1
    assert loop_ops(result.model)["StridedSlice"] == 1


def test_variable_that_the_loop_writes_is_not_invariant(tmp_path, w):
    other = tf.Variable(weights(4, 8))

    def step(_, h):
        h = tf.tanh(h @ w[:, :4] @ other[:, 4:])
        w.assign(w * 0.5)
        return h

    path = save_model(tmp_path / "m", lambda h: repeat(3, step, h), [2, 4], w=w, other=other)
    result = hoist(path)
    assert loop_ops(result.model)["StridedSlice"] == 1
    assert "it reads a variable that the loop may write" in decline_reasons(result)


def test_hoisted_read_sees_the_write_before_the_loop_and_not_the_one_after(tmp_path, w):
    def model(h):
        w.assign(tf.tile(tf.transpose(h) @ h, [1, 3]))
        h = repeat(2, lambda _, h: tf.tanh(h @ w[:, :4]), h)
        w.assign(tf.zeros_like(w))
        return h

    assert (
        loop_ops(hoist(save_model(tmp_path / "m", model, [2, 4], w=w)).model)["StridedSlice"] == 0
    )


def test_index_that_could_miss_is_not_tried_when_the_loop_does_not_run(tmp_path, w):
    def model(h, n, k):
        return repeat(n, lambda _, h: tf.tanh(h * w[:, k]), h)

    path = save_model(tmp_path / "m", model, [None, 4], COUNT, COUNT, w=w)
    result = hoist(path, h=H, n=np.int32(2), k=np.int32(5))
    assert loop_ops(result.model)["StridedSlice"] == 0
    skipped = run(result.model, h=H, n=np.int32(0), k=np.int32(99))
    np.testing.assert_array_equal(skipped["output_0"], H)
    assert_same_gradients(path, result.save(tmp_path / "out"), h=H, n=2, k=5)


def test_index_that_could_miss_stays_in_a_loop_that_fills_a_list(tmp_path, w):
    def model(x, k):
        return tf.map_fn(lambda row: row * w[:, k], x)

    path = save_model(tmp_path / "m", model, [None, 4], COUNT, w=w)
    result = hoist(path, x=H, k=np.int32(1))
    assert decline_reasons(result) == {"it could fail, and the loop may run zero times"}


def test_random_values_are_drawn_at_each_step(tmp_path):
    def model(h):
        return repeat(3, lambda _, h: h + tf.random.uniform([2, 8])[:, :4], h)

    path = save_model(tmp_path / "m", model, [2, 4])
    assert graphopt.rewrite(path, "hoist-slices", verify=False).passes[0].applied == 0


def test_loops_that_share_a_body_get_their_own_slices(tmp_path):
    def build():
        x, a, b = (
            placeholder(*shape, name=n)
            for n, shape in zip("xab", [(2, 4), (4, 8), (4, 8)], strict=True)
        )
        first = repeat(2, lambda _, h: tf.tanh(h @ a[:, :4]), x).op.inputs[0].op
        inputs = [b if value is a else value for value in first.inputs]
        second = x.graph.create_op(
            first.type, inputs, [v.dtype for v in inputs], attrs=dict(first.node_def.attr)
        )
        tf.identity(first.outputs[3] - second.outputs[3], "y")

    result = rewrite(save_graph(tmp_path / "g.pb", build), "hoist-slices", outputs=["y"])
    assert loop_ops(result.model)["StridedSlice"] == 0


@pytest.mark.parametrize(
    "pick",
    [lambda x, t: x[:, t], lambda x, t: x[:, -1 - t, :], lambda x, t: tf.gather(x, t, axis=1)],
)
def test_product_of_a_slice_by_the_counter_is_done_once(tmp_path, w, pick):
    def model(x):
        def step(t, h):
            return tf.tanh(tf.nn.relu(pick(x, t) * 2) @ w + 0.1 + h)

        return repeat(tf.shape(x)[1], step, tf.zeros([tf.shape(x)[0], 12]))

    path = save_model(tmp_path / "m", model, [None, None, 4], w=w)
    result = hoist(path, x=weights(2, 5, 4))
    assert loop_ops(result.model).keys().isdisjoint({"MatMul", "Relu"})
    assert run(result.model, x=weights(2, 0, 4))["output_0"].shape == (2, 12)
    assert_same_gradients(path, result.save(tmp_path / "out"), x=weights(3, 2, 4))


def test_product_stays_where_most_steps_are_never_read(tmp_path, w):
    def model(x):
        few = repeat(2, lambda t, h: h + x[t] @ w, tf.zeros([2, 12]))
        return tf.while_loop(
            lambda t, h: (t < 9) & (tf.reduce_max(h) < 9),
            lambda t, h: (t + 1, h + x[t] @ w),
            (0, few),
        )[1]

    assert decline_reasons(hoist(save_model(tmp_path / "m", model, [9, 2, 4], w=w))) == {
        "the loop reads only 2 of 9 steps",
        "the loop may stop before it has read every step",
    }


@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras3", "keras2"])
def test_recurrent_layers_keep_only_their_recurrent_products(tmp_path, library):
    layers = library.layers
    bias = {"bias_initializer": "random_normal"}
    model = library.Sequential(
        [
            layers.Input((None, 3)),
            layers.Bidirectional(layers.LSTM(4, return_sequences=True, **bias)),
            layers.GRU(5, **bias),
        ]
    )
    variables = [getattr(v, "_value", v) for v in model.weights]
    path = save_model(tmp_path / "m", lambda x: model(x), [None, None, 3], weights=variables)
    result = hoist(path, x=weights(2, 6, 3))
    assert (loop_ops(graphopt.load(path))["MatMul"], loop_ops(result.model)["MatMul"]) == (6, 3)
    assert_same_gradients(path, result.save(tmp_path / "out"), x=weights(3, 4, 3))


@pytest.mark.parametrize("plain", [True, False])
def test_a_chain_of_products_runs_in_the_plain_kernel_if_allowed(tmp_path, w, plain):
    def chain(x):
        return tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, h @ w[:, 4:8]), (0, x))[1]

    path = save_model(tmp_path / "m", chain, [2, 4], w=w)
    program = rewrite(path, f"hoist-slices:plain_while={plain}").model.program
    loops = [loop for body in program.functions.values() for loop in body.find("While")]
    assert {bool(loop.attr(LOWERING)) for loop in loops} == {not plain}


def test_convolution_of_each_frame_is_done_once(tmp_path):
    kernel = tf.Variable(weights(3, 3, 2, 2))

    def model(x):
        return tf.scan(
            lambda h, frame: tf.tanh(h + tf.nn.conv2d(frame, kernel, 1, "SAME")), x, x[0]
        )

    result = hoist(save_model(tmp_path / "m", model, [3, None, 5, 4, 2], kernel=kernel))
    assert loop_ops(result.model)["Conv2D"] == 0


@pytest.fixture
def v1_control_flow():
    tf.compat.v1.disable_control_flow_v2()
    yield
    tf.compat.v1.enable_control_flow_v2()


def frame_ops(model):
    return [node.op for frame in frames_in(model.program.main) for node in frame.nodes]


@pytest.mark.parametrize("taken", [True, False])
@pytest.mark.parametrize("count", [0, 2])
def test_nested_v1_frames_in_a_branch(tmp_path, v1_control_flow, taken, count):
    def build():
        x, w = placeholder(2, 4), tf.constant(weights(4, 12))
        n, flag = placeholder(name="n", dtype=tf.int32), placeholder(name="flag", dtype=tf.bool)

        def loops():
            return repeat(n, lambda _, h: repeat(n, lambda _, h: tf.tanh(h @ w[:, 4:8]), h), x)

        tf.identity(tf.cond(flag, loops, lambda: -x), "y")

    inputs = {"x": H, "n": np.int32(count), "flag": np.bool_(taken)}
    result = rewrite(save_graph(tmp_path / "g.pb", build), "hoist-slices", inputs=inputs)
    assert "StridedSlice" not in frame_ops(result.model)


def test_a_product_leaves_a_v1_loop_whose_counter_doubles(tmp_path, v1_control_flow):
    def build():
        x, w = placeholder(None, None), placeholder(None, 4, name="w")
        step = lambda i, h: [i * 2, tf.tanh(h + x @ w)]  # noqa: E731
        tf.identity(tf.while_loop(lambda i, _: i < 64, step, [1, x @ w * 0])[1], "y")

    result = hoist(save_graph(tmp_path / "g.pb", build), x=H, w=weights(4, 4))
    assert "MatMul" not in frame_ops(result.model)


def test_v1_loop_that_only_returns_an_invariant_ends(tmp_path, v1_control_flow):
    def build():
        x = placeholder(2, 8)
        tf.identity(repeat(3, lambda *_: x[:, 4:], x[:, :4]), "y")

    assert "StridedSlice" not in frame_ops(hoist(save_graph(tmp_path / "g.pb", build)).model)


def test_v1_loop_that_writes_its_variable_keeps_the_slice(tmp_path, v1_control_flow):
    def build():
        w = tf.compat.v1.Variable(weights(4, 8), use_resource=True)

        def step(_, h):
            with tf.control_dependencies([w.assign_add(tf.ones([4, 8]) * h[0, 0]).op]):
                return tf.tanh(h @ w[:, :4])

        tf.identity(repeat(3, step, placeholder(2, 4)), "y")

    result = rewrite(save_graph(tmp_path / "g.pb", build), "hoist-slices", outputs=["y"])
    assert "StridedSlice" in frame_ops(result.model)


def test_frozen_recurrent_layer_whose_loop_was_lowered(tmp_path):
    layer = keras.layers.SimpleRNN(4, bias_initializer="random_normal")
    layer.build((None, 5, 3))
    traced = tf.function(lambda x: layer(x)).get_concrete_function(tf.TensorSpec([None, 5, 3]))
    path = tmp_path / "g.pb"
    path.write_bytes(
        convert_variables_to_constants_v2(traced).graph.as_graph_def().SerializeToString()
    )
    result = rewrite(path, "hoist-slices", outputs=["Identity"])
    assert frame_ops(result.model).count("MatMul") == 1


def test_gates_become_one_split(tmp_path):
    def model(x, gates):
        return sum(tf.sin(x + level) * gates[..., level : level + 1] for level in range(4))

    counts = op_counts(hoist(save_model(tmp_path / "m", model, [None, 3, 5], [None, 3, 4])).model)
    assert (counts["StridedSlice"], counts["Split"]) == (0, 1)


def test_unrolled_slices_of_a_variable_are_taken_once(tmp_path, w):
    def model(h):
        for _ in range(3):
            h = tf.tanh(h @ w[:, 4:8])
        return h

    path = save_model(tmp_path / "m", model, [2, 4], w=w)
    result = hoist(path)
    assert op_counts(result.model)["StridedSlice"] == 1
    assert_same_gradients(path, result.save(tmp_path / "out"), h=H)


def test_slices_on_either_side_of_a_write_stay_apart(tmp_path, w):
    def model(h):
        before = h @ w[:, :6]
        w.assign(w + 1)
        return before + h @ w[:, 6:]

    assert (
        op_counts(hoist(save_model(tmp_path / "m", model, [2, 4], w=w)).model)["StridedSlice"] == 2
    )


@pytest.mark.parametrize(
    ("width", "cuts", "reason"),
    [
        (8, [(0, 5), (3, 8)], "the slices overlap"),
        (8, [(0, 1), (2, 3)], "the slices take less than half of the tensor"),
        (None, [(0, 1), (1, 2)], "axis 1 of x:0 has no fixed size"),
    ],
)
def test_siblings_that_stay(tmp_path, width, cuts, reason):
    def build():
        x = placeholder(2, width)
        tf.concat([x[:, start:stop] for start, stop in cuts], 1)

    assert decline_reasons(hoist(save_graph(tmp_path / "g.pb", build))) == {reason}


_BOUND = st.none() | st.integers(-8, 8)


@settings(max_examples=25)
@given(st.lists(st.integers(-6, 5) | st.builds(slice, _BOUND, _BOUND), min_size=2, max_size=6))
def test_any_sibling_slices_keep_their_values(tmp_path_factory, subscripts):
    def build():
        x = placeholder(None, 6, 2)
        tf.concat([tf.reshape(x[:, subscript], [-1]) for subscript in subscripts], 0, "y")

    x = weights(3, 6, 2)
    model = hoist(save_graph(tmp_path_factory.mktemp("g") / "g.pb", build), x=x).model
    expected = np.concatenate([x[:, subscript].ravel() for subscript in subscripts])
    np.testing.assert_array_equal(run(model, x=x)["y"], expected)
