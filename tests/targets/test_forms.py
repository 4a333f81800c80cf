"""The passes that exports use are exact in TensorFlow too."""

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from tests.support import op_counts, placeholder, run, save_graph

ODD = np.float32([np.nan, np.inf, -0.0, 0.0, 1e-8, -1e-3, 0.06, 3])
LOWEST = np.iinfo(np.int32).min


def both(tmp_path, name, function, x):
    def build():
        tf.identity(function(placeholder(None, dtype=x.dtype)), "y")

    path = save_graph(tmp_path / "g.pb", build)
    result = graphopt.rewrite(path, name, verify=False)
    return result, run(path, x=x)["y"], run(result.model, x=x)["y"]


@pytest.mark.parametrize(
    ("name", "function", "x"),
    [
        ("tflite-forms", tf.math.erf, ODD),
        ("tflite-forms", tf.math.rsqrt, ODD),
        ("onnx-forms", tf.math.log1p, ODD),
        ("onnx-forms", lambda x: x // 3, np.int32([LOWEST, -4, -3, 0, 5])),
        ("onnx-forms", lambda x: x // -3, np.int32([LOWEST, -4, 3, 5, -LOWEST - 1])),
    ],
)
def test_the_ends_of_a_range_keep_their_values(tmp_path, name, function, x):
    result, before, after = both(tmp_path, name, function, x)
    assert [caveat.kind for caveat in result.caveats] == ["skipped-checks"]
    np.testing.assert_allclose(after, before, rtol=0 if x.dtype == np.int32 else 2e-5)


def test_a_product_with_zero_keeps_a_nan(tmp_path):
    _, _, after = both(tmp_path, "tflite-forms", lambda x: x * 0.0, ODD)
    assert np.isnan(after).tolist() == [True, True, *[False] * 6]


@pytest.mark.parametrize("name", ["onnx-forms", "tflite-forms"])
def test_complex_numbers_are_left_alone(tmp_path, name):
    result, _, _ = both(tmp_path, name, tf.math.log1p, np.complex64([1 + 1j]))
    assert (result.passes[0].applied, op_counts(result.model)["Log1p"]) == (0, 1)


@pytest.mark.parametrize("approximate", [False, True])
def test_a_spelled_gelu_is_not_spelled_again(tmp_path, approximate):
    def gelu(x):
        if approximate:
            return x * (0.5 * (1 + tf.tanh(0.7978845608 * x * (1 + 0.044715 * x * x))))
        return x * (0.5 * tf.math.erfc(x * -0.70710678))

    result, before, after = both(tmp_path, "spell-layers", gelu, np.float32([-3, -0.2, 0, 1, 9]))
    np.testing.assert_allclose(after, before, atol=1e-6)
    again = graphopt.rewrite(result.model, "spell-layers", verify=False)
    assert (result.passes[0].applied, again.passes[0].applied) == (1, 0)
