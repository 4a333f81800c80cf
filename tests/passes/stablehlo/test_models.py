"""Whole exports: their variables, gradients, platforms, costs and conversions."""

import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from jax import lax, nn
from jax.experimental import jax2tf
from tensorflow.compiler.tf2xla.python import xla

import graphopt
from graphopt.passes.no_xla.stablehlo.module import read_module
from tests.jax_programs import Translated, sample, saved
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

NHWC = ("NHWC", "HWIO", "NHWC")
BLOCK = [weights(3, 3, 1, 4), weights(4), weights(4, 8), weights(8)]
CELL = [weights(3, 16), weights(4, 16) / 2, weights(16)]


def block(x, kernel, scale, dense, bias):
    x = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, NHWC, 4)
    x = (x - x.mean(-1, keepdims=True)) * (lax.rsqrt(x.var(-1, keepdims=True) + 0.1) * scale)
    x = nn.gelu(x @ dense + bias, approximate=False)
    x = lax.reduce_window(nn.relu6(x), -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
    return nn.softmax(x.mean((1, 2)))


def lstm(x, kernel, recurrent, bias):
    def step(state, row):
        enter, forget, new, leave = jnp.split(row @ kernel + state[0] @ recurrent + bias, 4, 1)
        memory = nn.sigmoid(forget) * state[1] + nn.sigmoid(enter) * jnp.tanh(new)
        output = nn.sigmoid(leave) * jnp.tanh(memory)
        return (output, memory), output

    zeros = jnp.zeros((x.shape[0], 4))
    return lax.scan(step, (zeros, zeros), x.swapaxes(0, 1))[1].swapaxes(0, 1)


@pytest.fixture(scope="module")
def convnet(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("jax") / "m", block, "b, 6, 6, 4", variables=BLOCK)


def modules(model):
    return [node for node in model.program.nodes if node.op == "XlaCallModule"]


def test_it_is_written_as_a_person_would(convnet):
    result = rewrite(convnet, "no-xla")
    assert not modules(result.model)
    assert not result.caveats
    found = op_counts(result.model)
    once = ["DepthwiseConv2dNative", "BiasAdd", "Erfc", "Relu6", "MaxPool", "Softmax", "Shape"]
    assert [found[op] for op in once] == [1] * len(once)
    assert found["ReadVariableOp"] == len(BLOCK)
    assert found.keys().isdisjoint({"BroadcastTo", "Fill", "Transpose", "Pad", "SelectV2", "Exp"})
    later = graphopt.rewrite(result.model, ["simplify", "layer-norm", "activations"], verify=False)
    assert [report.applied for report in later.passes[1:]] == [1, 1]


def test_a_gradient_of_the_models_own_stays(tmp_path):
    def rounded(x, w):
        y = x @ w
        return jnp.sin(y + lax.stop_gradient(jnp.round(y) - y))

    def gradient(path):
        loaded = tf.saved_model.load(str(path))
        with tf.GradientTape() as tape:
            y = loaded.serve(weights(5, 3))
        return tape.gradient(y, loaded.held[0])

    model = saved(tmp_path / "m", rounded, "b, 3", variables=[weights(3, 2)])
    result = graphopt.rewrite(model, "no-xla", verify=False)
    assert not modules(result.model)
    assert np.abs(gradient(model)).min() > 0
    np.testing.assert_allclose(gradient(result.save(tmp_path / "n")), gradient(model), 1e-5)


def test_state_that_is_only_written_back_can_be_folded(tmp_path):
    kernel, scale, count = (tf.Variable(w) for w in (weights(3, 2), weights(2), 0.0))
    converted = jax2tf.convert(lambda x, w, s, n: (x @ w * s, s, n + 1))

    def serve(x):
        y, same, more = converted(x, kernel, scale, count)
        scale.assign(same)
        count.assign(more)
        return y

    model = save_model(tmp_path / "m", serve, [4, 3], held=[kernel, scale, count])
    passes = ["no-xla", "drop-gradients", "simplify", "fold-affine"]
    result = graphopt.rewrite(model, passes)
    found = op_counts(result.model)
    assert (found["AssignVariableOp"], found["Mul"]) == (1, 0)
    assert not [name for name in result.model.program.functions if "grad" in name]


def test_an_export_leaves_out_state_that_no_output_feels(tmp_path, in_process):
    seed, total = tf.Variable([1, 2], dtype=tf.uint32), tf.Variable(0.0)
    converted = jax2tf.convert(lambda x, s, t: (x + t, s + 1, t + x.sum()))

    def serve(x):
        y, *state = converted(x, seed, total)
        seed.assign(state[0])
        total.assign(state[1])
        return y

    model = save_model(tmp_path / "m", serve, [3], held=[seed, total])
    inputs = graphopt.export(model, "onnx", tmp_path / "m.onnx").signature.inputs
    assert [ref.dtype for ref in inputs.values()] == ["float32"] * 2


def test_a_custom_call_with_binary_options_is_declined(tmp_path):
    def function(x):
        return jax.ffi.ffi_call("mine", jax.ShapeDtypeStruct(x.shape, x.dtype))(x, blob=b"\xff\x80")

    allowed = [jax2tf.DisabledSafetyCheck.custom_call("mine")]
    translated = Translated(tmp_path, function, "3", native_serialization_disabled_checks=allowed)
    assert "custom_call @mine is not lowered" in translated.declined.pop()


def test_sizes_that_the_module_refuses_are_refused(tmp_path):
    converted = jax2tf.convert(jnp.add, polymorphic_shapes=["b, 2", "b, 2"])
    model = save_model(tmp_path / "m", lambda x, y: converted(x, y), [None, 2], [None, 2])
    result = graphopt.rewrite(model, "no-xla", verify=False)
    with pytest.raises(graphopt.InputError, match="polymorphic shapes"):
        run(result.model, x=weights(3, 2), y=weights(1, 2))


def test_cost_counts_inside_the_module(convnet):
    estimate = graphopt.estimate(convnet, shapes={"x": (2, 6, 6, 4)})
    assert estimate.macs == 2 * 36 * (9 * 4 + 4 * 8)
    assert not estimate.uncounted
    assert all(op.is_compiled for op in estimate.ops if op.macs)


def test_ops_are_named_after_their_layers(tmp_path):
    translated = Translated(tmp_path, jax.named_scope("first block")(jnp.tanh), "3")
    (node,) = translated.result.model.program.main.find("Tanh")
    assert node.name == "XlaCallModule/first_block/Tanh"


@pytest.mark.parametrize(("target", "op"), [("onnx", "LSTM"), ("tflite", "WHILE")])
def test_a_scan_exports_as_a_recurrent_layer(tmp_path, in_process, target, op):
    model = saved(tmp_path / "m", lstm, "b, n, 3", variables=CELL)
    result = graphopt.export(model, target, tmp_path / f"m.{target}")
    assert result.verification.ok
    assert result.signature.inputs["x"].shape == (None, None, 3)
    assert graphopt.targets.find_target(target, "export").contents(result.output).ops[op] == 1


def test_a_resize_of_any_batch_exports(tmp_path, in_process):
    model = saved(
        tmp_path / "m", lambda x: jax.image.resize(x, (x.shape[0], 5, 7, 2), "linear"), "b, 4, 4, 2"
    )
    assert graphopt.export(model, "tflite", tmp_path / "m.tflite").verification.ok


@pytest.mark.parametrize("platforms", [["tpu"], ["cuda", "tpu"]])
def test_a_module_for_another_platform_is_checked_against_its_own_code(tmp_path, platforms):
    def function(x):
        return lax.platform_dependent(x, cuda=jnp.sin, tpu=jnp.cos)

    model = saved(tmp_path / "m", function, "b, 3", native_serialization_platforms=platforms)
    result = graphopt.rewrite(model, "no-xla")
    assert op_counts(result.model)["Sin" if "cuda" in platforms else "Cos"] == 1
    assert any("cannot run here" in each for each in result.verification.warnings)
    with pytest.raises(graphopt.InputError, match=r"TPU only.*--pass no-xla"):
        graphopt.bench(model)


def test_half_precision_inside_a_module_is_judged_as_such(tmp_path):
    def halved(x, w):
        return jnp.tanh(x.astype(jnp.bfloat16) * 3.1 + 0.7).astype(x.dtype) @ w

    assert rewrite(saved(tmp_path / "m", halved, "b, 9", variables=[weights(9, 2)]), "no-xla")


def test_a_long_sum_keeps_its_digits(tmp_path):
    translated = Translated(tmp_path, lambda x: x.mean((1, 2, 4)), "b, 192, 192, 2, 10")
    x = np.full((1, 192, 192, 2, 10), 300.1, np.float32)
    np.testing.assert_allclose(translated(x)[0], 300.1, 1e-5)


def test_a_formula_that_only_looks_like_a_function_stays(tmp_path):
    translated = Translated(tmp_path, lambda x: 1 / (1.01 + jnp.exp(-x)), "7")
    translated.check(sample((7,)))
    assert translated.ops["Sigmoid"] == 0


def test_an_unknown_op_is_named_and_the_module_stays_whole(tmp_path):
    def function(x):
        return lax.clz(lax.fori_loop(0, 3, lambda _, y: y * x, x))

    translated = Translated(tmp_path, function, "3", "int32")
    assert "stablehlo.count_leading_zeros is not lowered" in translated.declined.pop()
    assert not translated.result.model.program.functions
    assert translated.ops.keys() <= {"Placeholder", "XlaCallModule", "Identity", "PreventGradient"}


def test_an_export_names_the_op_that_keeps_the_module_whole(tmp_path, in_process):
    model = saved(tmp_path / "m", jnp.linalg.inv, "3, 3")
    with pytest.raises(graphopt.CheckError, match="custom_call @lapack"):
        graphopt.export(model, "onnx", tmp_path / "m.onnx")


def test_a_module_that_cannot_be_read_is_declined(tmp_path):
    def build():
        how = {"Tout": [tf.float32], "Sout": [[2]], "platforms": ["TPU"]}
        xla.call_module([placeholder(2)], version=9, module="none", **how)

    result = graphopt.rewrite(save_graph(tmp_path / "g.pb", build), "no-xla", verify=False)
    assert "(version 9, platforms TPU) stays whole: jaxlib cannot" in decline_reasons(result).pop()


def test_without_jaxlib_the_extra_is_named(convnet, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        "importlib.util.find_spec", lambda n, *a: None if n == "jaxlib" else find(n, *a)
    )
    read_module.cache_clear()
    assert (
        "the extra `jax`"
        in decline_reasons(graphopt.rewrite(convnet, "no-xla", verify=False)).pop()
    )
    assert "the extra `jax`" in graphopt.inspect(convnet, "no-xla").blockers[0].reason
    assert "the extra `jax`" in " ".join(graphopt.estimate(convnet).caveats)
