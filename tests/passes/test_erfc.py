import math

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from tests.support import decline_reasons, op_counts, run, save_model, weights

erfc = tf.math.erfc
TAIL = np.linspace(0.5, 8, 16, dtype=np.float32).reshape(2, 8)


def rewritten(tmp_path, build, *passes, dtype=tf.float32):
    path = save_model(tmp_path / "m", lambda x: {"y": build(x)}, tf.TensorSpec([None, 8], dtype))
    return path, graphopt.rewrite(path, passes, verify=False)


def layer_norm(x):
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, [1], keepdims=True), None, None, 1e-6)


@pytest.mark.parametrize(
    "build",
    [
        erfc,
        lambda x: tf.math.log(1 + erfc(x)),
        lambda x: tf.nn.softmax(erfc(x) @ weights(8, 3)),
        lambda x: layer_norm(tf.nn.gelu(x - 4)),
        lambda x: tf.math.log(tf.abs(tf.nn.gelu(x - 4) @ weights(8, 3)) + 1),
        lambda x: tf.nn.gelu(x - 4) * tf.exp(-x),
    ],
)
def test_erfc_becomes_erf_where_its_tail_does_not_matter(tmp_path, build):
    path, result = rewritten(tmp_path, build, "erfc-to-erf")
    assert (op_counts(result.model)["Erfc"], op_counts(result.model)["Erf"]) == (0, 1)
    np.testing.assert_allclose(run(result.model, x=TAIL)["y"], run(path, x=TAIL)["y"], atol=1e-5)


MAGNIFIED = {
    "log": lambda x: tf.math.log(0.5 * erfc(x)),
    "log with a floor": lambda x: tf.math.log(erfc(x) + 1e-20),
    "likelihood of a bin": lambda x: tf.math.log(tf.maximum(erfc(x) - erfc(x + 1), 1e-30)),
    "mixture": lambda x: tf.math.log(erfc(x + 4) @ weights(8, 3) ** 2),
    "hazard": lambda x: tf.exp(-x * x) / erfc(x),
    "share": lambda x: erfc(x) / tf.exp(-x * x),
    "scaled": lambda x: erfc(x) * tf.exp(x * x),
    "parts per trillion": lambda x: erfc(x) * 1e12,
    "threshold": lambda x: tf.cast(erfc(x) < 1e-12, x.dtype),
    "across calls": lambda x: tf.function(tf.math.rsqrt)(tf.function(lambda z: erfc(z))(x)),
    "log of gelu": lambda x: tf.math.log(-tf.nn.gelu(-x)),
    "over gelu": lambda x: 1 / tf.nn.gelu(-x),
}


@pytest.mark.parametrize("kind", MAGNIFIED)
def test_a_magnified_tail_keeps_its_digits(tmp_path, kind):
    path, result = rewritten(tmp_path, MAGNIFIED[kind], "activations", "erfc-to-erf")
    assert op_counts(result.model)["Erf"] == 0
    assert {"magnify" in reason for reason in decline_reasons(result)} == {True}
    lowered = graphopt.rewrite(result.model, "erfc-to-exp", verify=False).model
    assert op_counts(lowered)["Erfc"] == 0
    np.testing.assert_allclose(run(lowered, x=TAIL)["y"], run(path, x=TAIL)["y"], rtol=3e-5)


def test_small_outputs_can_be_kept(tmp_path):
    _, result = rewritten(tmp_path, erfc, "erfc-to-erf:outputs=false")
    assert decline_reasons(result) == {"the model returns the small results"}


@pytest.mark.parametrize(
    ("dtype", "limit", "error"),
    [("float16", 2.5, 1e-3), ("float32", 9, 1e-5), ("float64", 26, 1e-11)],
)
def test_the_exponential_form_is_accurate_everywhere(tmp_path, dtype, limit, error):
    _, result = rewritten(tmp_path, erfc, "erfc-to-exp", dtype=dtype)
    x = np.r_[np.linspace(-limit, limit, 795), 0, 1e4, np.inf, -np.inf, np.nan].astype(dtype)
    found = run(result.model, x=x.reshape(-1, 8))["y"]
    np.testing.assert_allclose(found.ravel(), [math.erfc(value) for value in x], rtol=error)


@pytest.mark.parametrize("target", ["onnx", "tflite"])
def test_an_export_keeps_the_tail(tmp_path, target):
    pytest.importorskip({"onnx": "tf2onnx", "tflite": "tensorflow"}[target])

    def serve(x):
        return {"log": tf.math.log(erfc(x)), "gelu": tf.math.log(-tf.nn.gelu(-x)), "p": erfc(x + 1)}

    path = save_model(tmp_path / "m", serve, [None, 8])
    result = graphopt.export(path, to=target, output=tmp_path / f"m.{target}", inputs={"x": TAIL})
    applied = {report.name: report.applied for report in result.passes}
    assert (applied["erfc-to-erf"], applied["erfc-to-exp"]) == (0, 3)
    assert result.verification.ok
