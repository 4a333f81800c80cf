import math

import numpy as np
import pytest
import tensorflow as tf

from tests.support import op_counts, save_model, weights

WIDE = np.linspace(-12, 12, 96, dtype=np.float32).reshape(12, 8)


def bert_gelu(x):
    return x * (0.5 * (1.0 + tf.math.erf(x / tf.cast(tf.sqrt(2.0), x.dtype))))


def gpt_gelu(x):
    inner = math.sqrt(2 / math.pi) * (x + 0.044715 * tf.pow(x, 3))
    return x * (1.0 + tf.tanh(inner)) * 0.5


def test_erfc_gives_way_to_erf(graph_of, rewritten):
    path = graph_of(lambda x: tf.nn.gelu(x * x - 3 * x), [None, 8])
    counts = op_counts(rewritten(path, "activations", x=WIDE).model)
    assert (counts["Erfc"], counts["Neg"], counts["Erf"]) == (0, 0, 1)


@pytest.mark.parametrize("gelu", [gpt_gelu, lambda x: tf.nn.gelu(x, approximate=True)])
def test_the_tanh_form_becomes_a_sigmoid(graph_of, rewritten, gelu):
    counts = op_counts(rewritten(graph_of(gelu, [None, 8]), "activations", x=WIDE).model)
    assert (counts["Tanh"], counts["Pow"], counts["Sigmoid"], counts["Mul"]) == (0, 0, 1, 3)


@pytest.mark.parametrize("gelu", [tf.nn.gelu, bert_gelu])
def test_the_foldable_form_folds_down_to_three_ops(graph_of, rewritten, gelu):
    path = graph_of(lambda x: gelu(x @ weights(8, 6)) @ weights(6, 4), [None, 8])
    result = rewritten(path, "activations:gelu=foldable", x=WIDE)
    counts = op_counts(rewritten(result.model, "fold-affine", x=WIDE).model)
    assert (counts["Erf"], counts["AddV2"], counts["Mul"]) == (1, 1, 1)


@pytest.mark.parametrize(
    "build",
    [
        bert_gelu,
        lambda x: 0.5 * x * tf.math.erfc(x * math.sqrt(0.5)),
        lambda x: 0.5 * tf.abs(x) * tf.math.erfc(-x * math.sqrt(0.5)),
        lambda x: x * (1.01 + tf.tanh(x + 0.04 * x * x * x)),
        lambda x: x * (1 + tf.tanh(x + 0.04 * x * x)),
    ],
)
def test_cheap_forms_and_other_formulas_stay(graph_of, untouched, build):
    assert untouched(graph_of(build, [None, 8]), "activations") == set()


def test_a_gate_with_another_reader_is_declined(graph_of, untouched):
    def build(x):
        gate = tf.math.erfc(-x * math.sqrt(0.5), name="gate")
        return tf.concat([0.5 * x * gate, gate], 0)

    assert "gate has other readers" in untouched(graph_of(build, [None, 8]), "activations")


def test_only_a_small_shift_before_softmax_goes(graph_of, rewritten, untouched):
    path = graph_of(lambda x: tf.nn.softmax(x + 1e-9), [None, 8])
    assert op_counts(rewritten(path, "activations", x=(3, 8)).model)["AddV2"] == 0
    large = graph_of(lambda x: tf.nn.softmax(x + 1e9), [None, 8])
    assert untouched(large, "activations") == {"so large a shift rounds the logits"}


def test_swish_loses_its_wrapper(tmp_path, rewritten):
    path = save_model(tmp_path / "model", lambda x: tf.nn.silu(x) + 1, [None, 8])
    counts = op_counts(rewritten(path, "drop-gradients", x=WIDE).model)
    assert (counts["IdentityN"], counts["Sigmoid"]) == (0, 1)
