import numpy as np
import pytest
import tensorflow as tf

import graphopt
from graphopt.measure.timing.arena import Arena
from graphopt.rewriting import Any, Op, apply_rules, registry, rule
from tests.support import save_model, weights

X = tf.constant(weights(2, 6, 6, 4))


@tf.function(jit_compile=True)
def grouped(x, kernel):
    return tf.nn.conv2d(x, kernel, 1, "SAME")


@pytest.fixture
def kernel():
    return tf.Variable(weights(3, 3, 1, 4), name="kernel")


@pytest.fixture
def wrong_pass(monkeypatch):
    """Registers a pass that replaces Tanh, and that the check of regions does not see."""

    def register(name, build):
        @rule(Op("Tanh", Any("x")))
        def replace(rw, x):
            return build(rw, x)

        def run(context):
            apply_rules(context, [replace])
            context.report.regions.clear()

        monkeypatch.setitem(
            registry.REGISTERED, name, registry.Pass(name, "exact", "trainable", "", {}, run)
        )
        return [name]

    return register


def gradients(function, *sources):
    with tf.GradientTape() as tape:
        tape.watch(sources)
        loss = tf.reduce_sum(tf.sin(function(X)))
    return tape.gradient(loss, sources)


def test_a_function_keeps_its_arguments_and_follows_its_variables(kernel):
    @tf.function
    def function(x, scale=2, *, shift):
        return {"y": grouped(x, kernel) * scale + shift["by"], "rest": (None, [tf.size(x)])}

    shift = {"by": tf.constant(1.0)}
    fast = graphopt.accelerate(function, (X,), "depthwise", example_kwargs={"shift": shift})
    assert fast.passes[0].applied == 1
    assert fast.trainable_variables == [kernel]
    kernel.assign_add(tf.ones_like(kernel))
    expected, actual = (f(X[:1].numpy(), 3, shift=shift) for f in (function, fast))
    tf.nest.assert_same_structure(expected, actual)
    np.testing.assert_allclose(actual["y"], expected["y"], atol=1e-4)
    graph = tf.function(fast).get_concrete_function(X, shift=shift).graph.as_graph_def()
    ops = {node.op for body in graph.library.function for node in body.node_def}
    assert "DepthwiseConv2dNative" in ops
    assert "Conv2D" not in ops


def test_a_loaded_signature_is_a_concrete_function(kernel, tmp_path):
    path = save_model(tmp_path / "m", lambda x: grouped(x, kernel), [None, 6, 6, 4], kernel=kernel)
    loaded = tf.saved_model.load(path)
    fast = graphopt.accelerate(loaded.signatures["serving_default"], (X,), ["depthwise"], True)
    assert fast.passes[0].applied == 1
    loaded.kernel.assign(2 * kernel)
    np.testing.assert_allclose(fast(x=X[:1])["output_0"], 2 * grouped(X, kernel)[:1], atol=1e-4)


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_custom_gradients_still_see_their_closures(kernel, in_a_loop):
    @tf.custom_gradient
    def odd(x):
        hidden = tf.cos(x) * 1.0  # Only the gradient needs it.
        return tf.tanh(x), lambda upstream: upstream * hidden

    recomputed = tf.recompute_grad(lambda x: tf.tanh(grouped(x, kernel)))

    @tf.function
    def function(x):
        for _ in tf.range(2) if in_a_loop else range(1):
            x = odd(tf.nn.depthwise_conv2d(x, tf.reshape(kernel, [3, 3, 4, 1]), [1] * 4, "SAME"))
        return recomputed(x)

    fast = graphopt.accelerate(function, (X,), ["depthwise", "simplify"], train=True)
    kernel.assign(kernel * 0.5)
    for pair in zip(gradients(fast, X, kernel), gradients(function, X, kernel), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-3)


def test_variables_in_nested_loops_and_branches_get_gradients(kernel):
    @tf.function
    def function(x):
        for outer in tf.range(2):
            for _ in tf.range(2):
                x = tf.tanh(x * kernel[0, 0]) * 1.0
            if outer > 0:
                x += kernel[1, 1]
        return x

    fast = graphopt.accelerate(function, (X,), ["simplify"], verify=False)
    np.testing.assert_allclose(*gradients(fast, kernel), *gradients(function, kernel), atol=1e-4)
    # A new shape is traced inside the call, where AutoGraph must still be on.
    np.testing.assert_allclose(tf.function(fast)(X[:1]), function(X)[:1], atol=1e-4)


def test_a_method_with_an_input_signature_takes_lists():
    class Scale(tf.Module):
        factor = tf.Variable(2.0)

        @tf.function(input_signature=[tf.TensorSpec([None])])
        def apply(self, x):
            return tf.identity(x) * self.factor

    scale = Scale()
    fast = graphopt.accelerate(scale.apply, ([1.0],), ["simplify"])
    assert fast([1, 2]).numpy().tolist() == [2, 4]


def test_the_check_leaves_variables_alone_and_copes_with_chance(kernel):
    calls = tf.Variable(0)

    @tf.function
    def function(x, total):
        calls.assign_add(1)
        total.assign_add(tf.reduce_sum(x))
        return tf.nn.dropout(grouped(x, kernel), 0.5)

    total = tf.Variable(0.0)
    fast = graphopt.accelerate(function, (X, total), ["depthwise", "simplify"], train=True)
    assert (calls.numpy(), total.numpy()) == (0, 0)
    assert not np.array_equal(fast(X, total), fast(X, total))
    assert calls.numpy() == 2


def test_an_iterator_is_not_consumed(kernel):
    batches = iter(tf.data.Dataset.from_tensors(X))
    function = tf.function(lambda: grouped(next(batches), kernel))
    fast = graphopt.accelerate(function, (), ["depthwise"])
    assert "not compared" in fast.verification.warnings[0]
    np.testing.assert_allclose(fast(), grouped(X, kernel), atol=1e-4)
    with pytest.raises(graphopt.InputError, match="Name the passes"):
        graphopt.accelerate(function, ())


def test_a_pass_that_breaks_gradients_fails_with_train(kernel, wrong_pass):
    passes = wrong_pass(
        "cut",
        lambda rw, x: rw.op(
            "Sub",
            x,
            rw.op(
                "Sub",
                rw.op("StopGradient", x),
                rw.op("RealDiv", rw.op("Sinh", x), rw.op("Cosh", x)),
            ),
        ),
    )
    function = tf.function(lambda x: tf.tanh(x * kernel[0, 0]))
    assert graphopt.accelerate(function, (X,), passes).verification.ok
    with pytest.raises(graphopt.VerificationError, match="gradient of"):
        graphopt.accelerate(function, (X,), passes, train=True)


def test_a_later_trace_is_checked_too(wrong_pass):
    function = tf.function(lambda x, squash=False: tf.tanh(x) if squash else x)
    fast = graphopt.accelerate(function, (X,), wrong_pass("sine", lambda rw, x: rw.op("Sin", x)))
    with pytest.raises(graphopt.VerificationError):
        fast(X, squash=True)


@pytest.mark.parametrize(("ratio", "kept"), [(2.0, ["depthwise"]), (0.5, [])])
def test_the_search_keeps_what_the_clock_prefers(kernel, offering, monkeypatch, ratio, kept):
    def race(arena, entrants, *_, **__):
        assert min(entrant.time(entrant.signature, [{}], None) for entrant in entrants) > 0
        return [[ratio] * 6, [1.0] * 6]

    monkeypatch.setattr(Arena, "race", race)
    offering("depthwise")
    fast = graphopt.accelerate(lambda x: tf.tanh(grouped(x, kernel)), (X,), train=True)
    assert [report.name for report in fast.passes] == kept
    np.testing.assert_allclose(fast(X), tf.tanh(grouped(X, kernel)), atol=1e-4)
    assert "depthwise" in str(fast)
    assert fast._repr_html_().startswith("<pre")


@pytest.mark.parametrize(
    ("original", "arguments", "passes", "message"),
    [
        (tf.tanh, (X,), ["freeze"], "bakes in the weights"),
        (tf.tanh, (X,), ["fix-shapes"], "changes the model's weights or inputs"),
        ("model/", (X,), [], "use graphopt.rewrite"),
        (lambda x: x, (X, X), [], "Give a tuple of the arguments"),
        (lambda x: tf.reshape(x, [7]), (X,), [], "Cannot reshape"),
        (lambda i: tf.gather(X, i), (np.array(9),), [], "does not run on example_args"),
    ],
)
def test_bad_input_names_its_cause(original, arguments, passes, message):
    with pytest.raises(graphopt.InputError, match=message):
        graphopt.accelerate(original, arguments, passes)
