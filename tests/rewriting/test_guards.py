"""The engine's guards, seen through rules that take no care of their own."""

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from graphopt.rewriting import Any, Op, apply_rules, registry, rule
from tests.support import (
    decline_reasons,
    op_counts,
    placeholder,
    run,
    save_graph,
    save_model,
    weights,
)


@rule(Op("Exp", Op("Neg", Any("x"))))
def reciprocal_of_exp(rw, x):
    return rw.op("Reciprocal", rw.op("Exp", x))


@pytest.fixture
def apply(tmp_path, monkeypatch):
    """Rewrites a model, or the graph that a function builds, with the given rules."""
    graphopt.list_passes()

    def run_rules(source, *rules, **options):
        monkeypatch.setitem(registry.REGISTERED, "mine", None)
        del registry.REGISTERED["mine"]
        graphopt.register_pass("mine")(lambda context: apply_rules(context, rules))
        path = save_graph(tmp_path / "g.pb", source) if callable(source) else source
        return graphopt.rewrite(path, "mine", **options)

    return run_rules


def test_the_replacement_takes_the_roots_name(apply):
    result = apply(lambda: tf.exp(-placeholder(3), "y"), reciprocal_of_exp)
    assert result.model.to_text().splitlines()[1:] == ["y/Exp = Exp(x)", "y = Reciprocal(y/Exp)"]
    assert [check.agrees for check in result.verification.regions] == [True]


def other_reader():
    negated = -placeholder(3)
    tf.add(tf.exp(negated), negated, "y")


def two_devices():
    with tf.device("/cpu:0"):
        negated = -placeholder(3)
    with tf.device("/gpu:0"):
        tf.exp(negated, "y")


def custom_gradient():
    negated = -placeholder(3)
    with tf.compat.v1.get_default_graph().gradient_override_map({"Exp": "Identity"}):
        tf.exp(negated, "y")


def plain():
    tf.exp(-placeholder(3), "y")


@pytest.mark.parametrize(
    ("build", "options", "reason"),
    [
        (other_reader, {}, "Neg has other readers"),
        (plain, {"outputs": "y,Neg"}, "Neg is fetched by name"),
        (plain, {"inputs": {"Neg": weights(3)}}, "Neg can be fed by the caller"),
        (two_devices, {}, "the nodes are pinned to different devices"),
        (custom_gradient, {}, "y has a custom gradient"),
    ],
)
def test_an_unsafe_match_is_declined_and_leaves_no_trace(apply, build, options, reason):
    result = apply(build, reciprocal_of_exp, **options)
    assert decline_reasons(result) == {reason}
    assert result.model.to_text() == graphopt.load(result.model.source).to_text()


def test_a_wait_of_an_absorbed_node_is_kept(apply):
    def build():
        x = placeholder(3)
        with tf.control_dependencies([tf.debugging.assert_less(x, 9.0, "too large")]):
            negated = -x
        tf.exp(negated, "y")

    model = apply(build, reciprocal_of_exp).model
    assert op_counts(model)["Reciprocal"] == 1
    with pytest.raises(graphopt.InputError, match="too large"):
        run(model, x=np.float32([1, 10, 1]))


def test_a_node_that_waits_for_the_root_waits_for_its_replacement(apply):
    def build():
        x = placeholder(3)
        with tf.control_dependencies([tf.exp(-x, "first")]):
            tf.sin(x, "y")

    main = apply(build, reciprocal_of_exp).model.program.main
    assert [node.op for node in main["y"].control_inputs] == ["Reciprocal"]


def test_state_is_left_alone(apply, tmp_path):
    variable = tf.Variable(2.0)
    path = save_model(tmp_path / "m", lambda x: x * variable, [], variable=variable)
    result = apply(path, rule(Op("ReadVariableOp"))(lambda rw: rw.const(2.0)))
    (reason,) = decline_reasons(result)
    assert "reads or changes state" in reason
    assert op_counts(result.model)["ReadVariableOp"] == 1


def test_a_shared_function_only_knows_what_all_its_callers_agree_on(apply):
    shared = tf.function(lambda x: tf.reduce_mean(x), input_signature=[tf.TensorSpec([None])])

    @rule(Op("Mean", Any("x"), Any("axes")))
    def mean_as_sum(rw, x, axes):
        return rw.op("Mul", rw.op("Sum", x, axes), rw.const(1 / rw.static_dim(x, 0)))

    def build(second_size):
        tf.add(shared(placeholder(3)), shared(placeholder(second_size, name="z")), "y")

    assert apply(lambda: build(3), mean_as_sum).passes[0].applied == 2
    assert decline_reasons(apply(lambda: build(4), mean_as_sum)) == {
        "axis 0 of x:0 has no fixed size"
    }


def test_a_declined_rule_rolls_its_nodes_back(apply):
    @rule(Op("Neg", Any("x")))
    def hesitant(rw, x):
        rw.op("Mul", x, rw.const(-1.0))
        rw.decline("not today")

    result = apply(plain, hesitant)
    assert (decline_reasons(result), len(result.model.graph)) == ({"not today"}, 3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda rw, x: rw.cast(x, "float64"), "replaces the float32"),
        (lambda rw, x: rw.reshape(x, [3, 1]), "changes the shape"),
        (lambda rw, x: rw.op("Abs", rw.root.output()), "reads Neg, which it replaces"),
        (lambda rw, x: rw.op("Negate", x), "not a registered op"),
        (lambda rw, x: rw.op("Neg", x), "undo each other"),
        (lambda rw, x: rw.weight(x), "use is `inference`"),
    ],
)
def test_a_broken_rule_is_an_error(apply, build, message):
    with pytest.raises(graphopt.PassError, match=message):
        apply(plain, rule(Op("Neg", Any("x")))(build))


def test_a_wrong_rule_is_caught_where_a_small_scale_hides_it(apply, tmp_path):
    kernel = tf.Variable(weights(3, 3, 1, 4))

    def block(x):
        return x + 1e-6 * tf.nn.conv2d(x, kernel, 1, "SAME")

    @rule(Op("Conv2D", Any("x"), Any("kernel")))
    def transposed_kernel(rw, x, kernel):
        swapped = rw.transpose(kernel, [1, 0, 3, 2])
        return rw.op("DepthwiseConv2dNative", x, swapped, strides=[1] * 4, padding="SAME")

    path = save_model(tmp_path / "m", block, [None, 5, 5, 4], kernel=kernel)
    with pytest.raises(graphopt.VerificationError, match="transposed kernel") as caught:
        apply(path, transposed_kernel, output=tmp_path / "out")
    assert {difference.agrees for difference in caught.value.verification.differences} == {True}
    assert [child.name for child in tmp_path.iterdir()] == ["m"]
