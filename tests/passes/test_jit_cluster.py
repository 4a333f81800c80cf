import networkx as nx
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow.tsl.profiler.protobuf import xplane_pb2

import graphopt
from graphopt.errors import InputError
from graphopt.ir import Graph
from graphopt.passes.jit_cluster.partition import convex_groups, inseparable_units
from tests.compiled import compiled_calls, compiled_ops
from tests.loops import COUNT, assert_same_gradients, repeat
from tests.support import (
    decline_reasons,
    placeholder,
    rewrite,
    run,
    save_graph,
    save_model,
    weights,
)

X = weights(2, 4)


def profiled_events(path, logs, *calls):
    """The names of what ran during the last of the calls, in stock TensorFlow."""
    loaded = tf.saved_model.load(str(path))
    *earlier, last = ({name: tf.constant(value) for name, value in c.items()} for c in calls)
    for feeds in earlier:
        loaded.signatures["serving_default"](**feeds)
    with tf.profiler.experimental.Profile(str(logs)):
        loaded.signatures["serving_default"](**last)
    space = xplane_pb2.XSpace.FromString(next(logs.rglob("*.xplane.pb")).read_bytes())
    names = (event.name for plane in space.planes for event in plane.event_metadata.values())
    return " ".join(names).replace(":_Mkl", ":")


def blocks(folder, seed=0):
    kernels = [tf.Variable(weights(4, 4, seed=seed + index)) for index in range(3)]
    bias = tf.Variable(weights(4))

    def model(x):
        for index, kernel in enumerate(kernels):
            with tf.name_scope(f"block{index}"):
                x = tf.nn.relu(tf.nn.bias_add(x @ kernel, bias))
                x = tf.sin(x) * (2.0 + seed) + x
        return x

    return save_model(folder / f"m{seed}", model, [None, 4], kernels=kernels, bias=bias)


@pytest.fixture(scope="module")
def three_blocks(tmp_path_factory):
    return blocks(tmp_path_factory.mktemp("blocks"))


@pytest.mark.parametrize("options", ["", ":whole=true"])
def test_the_profiler_sees_xla_run_a_whole_loop(tmp_path, options):
    w = tf.Variable(weights(4, 4))

    def model(x):
        return tf.scan(lambda h, row: tf.tanh(h @ w + row), x, tf.zeros([1, 4]))

    path = save_model(tmp_path / "m", model, [None, 4], w=w)
    result = rewrite(path, f"jit-cluster{options}")
    assert [caveat.kind for caveat in result.passes[0].caveats] == ["no-gradient"]
    before = profiled_events(path, tmp_path / "before", {"x": X})
    after = profiled_events(result.save(tmp_path / "out"), tmp_path / "after", {"x": X})
    assert ("HLO passes" in before, "fusion" in before, "MatMul" in before) == (False, False, True)
    assert ("HLO passes" in after, "fusion" in after, "MatMul" in after) == (True, True, False)


def test_goes_around_strings(tmp_path):
    def model(x):
        text = tf.strings.as_string(tf.round(tf.exp(x) * 10))
        return tf.tanh(tf.strings.to_number(text) / 10) + tf.sin(x)

    path = save_model(tmp_path / "m", model, [None, 4])
    result = rewrite(path, "jit-cluster")
    assert len(compiled_calls(result.model)) == 2
    assert "AsString works on strings" in decline_reasons(result)
    whole = graphopt.rewrite(path, "jit-cluster:whole=true", verify=False)
    assert compiled_calls(whole.model) == []
    assert "AsString works on strings" in decline_reasons(whole)


def test_new_data_of_the_same_shape_compiles_nothing(tmp_path):
    def model(x, n):
        top = tf.nn.top_k(tf.exp(x) + 1, n).values
        positive = tf.boolean_mask(x, x > 0)
        return tf.reduce_sum(tf.sin(top) * 2) + tf.reduce_sum(tf.cos(positive) * 2)

    first, second = {"x": X, "n": np.int32(2)}, {"x": abs(X), "n": np.int32(3)}
    result = rewrite(
        save_model(tmp_path / "m", model, [None, 4], COUNT), "jit-cluster", inputs=first
    )
    assert "Exp" in compiled_ops(result.model)
    assert decline_reasons(result) >= {
        "XLA needs the k of TopKV2 as a constant, and it changes with the data",
        "a shape changes with the data, and XLA would compile again for each",
    }
    events = profiled_events(result.save(tmp_path / "out"), tmp_path / "logs", first, second)
    assert "HLO passes" not in events


def test_repeated_blocks_share_a_function_and_still_train(three_blocks, tmp_path):
    result = rewrite(three_blocks, "jit-cluster:ops=elementwise")
    calls = compiled_calls(result.model)
    assert (len(calls), len({call.attr("f") for call in calls})) == (3, 1)
    assert compiled_ops(result.model).isdisjoint({"MatMul", "BiasAdd", "Relu"})
    assert "TensorFlow fuses it into the op before it" in decline_reasons(result)
    assert_same_gradients(three_blocks, result.save(tmp_path / "out"), x=X)


def test_equal_blocks_with_other_constants_do_not_share(tmp_path):
    def model(x):
        return tf.sin((tf.sin(x @ X.T @ X) * 2) @ X.T @ X) * 3

    result = rewrite(save_model(tmp_path / "m", model, [2, 4]), "jit-cluster:ops=elementwise")
    assert len({call.attr("f") for call in compiled_calls(result.model)}) == 2


@pytest.mark.parametrize(
    ("options", "count", "inside"),
    [
        ("ops=all", 1, {"MatMul", "Relu", "Sin"}),
        ("scope=block[02]/", 2, {"MatMul", "Relu", "Sin"}),
        ("ops=elementwise,keep_fusions=false", 3, {"Relu", "Sin"}),
        ("ops=elementwise,min_size=4", 0, set()),
        ("ops=loops", 0, set()),
        ("scope=nothing", 0, set()),
    ],
)
def test_options_choose_what_is_compiled(three_blocks, options, count, inside):
    model = graphopt.rewrite(three_blocks, f"jit-cluster:{options}", verify=False).model
    assert len(compiled_calls(model)) == count
    assert compiled_ops(model) & {"MatMul", "Relu", "Sin"} == inside


@pytest.mark.parametrize(("ops", "inside"), [("no-conv", set()), ("no-depthwise", {"Conv2D"})])
def test_convolutions_can_stay_outside(tmp_path, ops, inside):
    def build():
        x = tf.nn.conv2d(placeholder(1, 4, 4, 2), weights(1, 1, 2, 2), 1, "SAME")
        tf.nn.depthwise_conv2d(tf.sin(x) + 1, weights(3, 3, 2, 1), [1, 1, 1, 1], "SAME")

    model = rewrite(save_graph(tmp_path / "g.pb", build), f"jit-cluster:ops={ops}").model
    assert compiled_ops(model) & {"Conv2D", "DepthwiseConv2dNative"} == inside


def test_keys_survive_retraining(three_blocks, tmp_path):
    (report,) = graphopt.rewrite(three_blocks, "jit-cluster:ops=elementwise", verify=False).passes
    (key,) = {site.detail.split()[1].rstrip(":") for site in report.applied_sites if site.calls}
    retrained = blocks(tmp_path, seed=5)
    for keys, count in ((f"{key}+00000000", 3), ("00000000", 0)):
        result = graphopt.rewrite(
            retrained, f"jit-cluster:ops=elementwise,keys={keys}", verify=False
        )
        assert len(compiled_calls(result.model)) == count


@pytest.mark.parametrize("options", ["scope=(", "min_size=0", "whole=true,ops=loops"])
def test_bad_options(three_blocks, options):
    with pytest.raises(InputError):
        graphopt.rewrite(three_blocks, f"jit-cluster:{options}")


def growing(x):
    shapes = (tf.TensorShape([]), tf.TensorShape([None, 4]))
    step = lambda i, rows: (i + 1, tf.concat([rows, rows], 0))  # noqa: E731
    return tf.while_loop(lambda i, _: i < 3, step, (0, x), shapes)[1]


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (growing, "a loop variable changes its shape"),
        (
            lambda x: repeat(2, lambda i, h: h + tf.constant(weights(2, 8))[i, 4:], x),
            "XLA gets a slice wrong that has both a changing index and a range",
        ),
        (
            lambda x: repeat(3, lambda i, h: h + tf.reduce_sum(h[:, :i]), x),
            "XLA needs the end of StridedSlice as a constant, and it changes with the step",
        ),
        (lambda x: x + tf.random.stateless_normal([4], [1, 2]), "XLA draws other random numbers"),
        (lambda x: tf.debugging.check_numerics(x + 1, "x") * 2, "XLA would skip CheckNumerics"),
        (
            lambda x: tf.cond(x[0, 0] > 0, lambda: x[:, :1], lambda: x),
            "the branches may give different shapes",
        ),
    ],
)
def test_reasons_to_stay_outside(tmp_path, model, reason):
    result = rewrite(save_model(tmp_path / "m", model, [None, 4]), "jit-cluster")
    assert reason in decline_reasons(result)


def test_size_from_outside_a_compiled_loop_is_a_constant(tmp_path):
    def model(x):
        def step(i, rows, h):
            return i + 1, rows, h * tf.cast(tf.range(rows)[:, None] + i, tf.float32)

        return tf.while_loop(lambda i, *_: i < 2, step, (0, tf.shape(x)[0], x))[2]

    result = rewrite(save_model(tmp_path / "m", model, [None, 4]), "jit-cluster:ops=loops")
    assert "Range" in compiled_ops(result.model)


def test_writes_keep_their_order(tmp_path):
    state = tf.Variable(X)

    def model(x):
        before = tf.sin(state) + x
        state.assign(before * 2)
        return tf.cos(state) * before

    result = rewrite(save_model(tmp_path / "m", model, [2, 4], state=state), "jit-cluster")
    assert len(compiled_calls(result.model)) == 2


def test_each_output_of_a_graph_still_needs_only_its_own_inputs(tmp_path):
    def build():
        first = tf.sin(tf.exp(placeholder(2, 4)), name="first")
        tf.cos(first + placeholder(2, 4, name="z"), name="second")

    path = save_graph(tmp_path / "g.pb", build)
    saved = rewrite(path, "jit-cluster", outputs=["first", "second"]).save(tmp_path / "out.pb")
    alone = run(graphopt.load(saved, outputs=["first"]), x=X)
    np.testing.assert_allclose(alone["first"], np.sin(np.exp(X)), atol=1e-5)


@settings(max_examples=200)
@given(
    st.lists(
        st.tuples(st.sampled_from([None, "a", "a", "b"]), st.sets(st.integers(0, 99), max_size=3)),
        max_size=14,
    )
)
def test_groups_never_form_a_cycle(description):
    graph, nodes, colours = Graph(), [], {}
    for colour, picks in description:
        sources = {nodes[pick % len(nodes)] for pick in picks if nodes}
        nodes.append(graph.add("NoOp", "n", control_inputs=sources))
        colours.update({nodes[-1]: colour} if colour else {})
    groups = convex_groups(inseparable_units(graph), colours)
    assert sorted(node.name for group in groups for node in group) == sorted(
        n.name for n in colours
    )
    assert all(len({colours[node] for node in group}) == 1 for group in groups)
    blocks = [{node.name for node in group} for group in groups]
    blocks += [{node.name} for node in nodes if node not in colours]
    assert nx.is_directed_acyclic_graph(nx.quotient_graph(nx.DiGraph(graph.nx), blocks))
