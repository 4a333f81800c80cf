import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import graphopt
from graphopt.analysis.fact import Fact
from graphopt.analysis.facts import Facts
from tests.support import placeholder, run, save_graph, weights


def dense(x, seed):
    return tf.nn.bias_add(tf.tensordot(x, weights(8, 8, seed=seed) / 3, 1), weights(8, seed=seed))


def block(x, mask):
    def heads(seed):
        return tf.transpose(tf.reshape(dense(x, seed), [tf.shape(x)[0], -1, 2, 4]), [0, 2, 1, 3])

    batch, tokens = tf.shape(x)[0], tf.shape(x)[1]
    scores = tf.einsum("bhqd,bhkd->bhqk", heads(1), heads(2))
    mixed = tf.nn.softmax(scores + tf.reshape(mask, [batch, 1, 1, tokens])) @ heads(3)
    x += dense(tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [batch, -1, 8]), 4)
    x -= tf.reduce_mean(x, -1, keepdims=True)
    return x + dense(tf.nn.gelu(dense(x, 5)), 6)


def product_rows(model, **shapes):
    facts = Facts(model.program, {name: Fact(shape) for name, shape in shapes.items()})
    return sorted(facts.of(node.output()).shape[0] for node in model.program.main.find("MatMul"))


@pytest.mark.parametrize(
    ("pick", "before"),
    [(lambda y: y[:, 0], []), (lambda y: y[..., -1:, :], ["simplify", "flatten-dense"])],
)
def test_only_keys_and_values_need_every_token(graph_of, rewritten, pick, before):
    path = graph_of(lambda x, mask: pick(block(x, mask)), [None, None, 8], [None, None])
    model = rewritten(path, *before, "narrow-tokens", x=(2, 5, 8), x1=(2, 5)).model
    assert product_rows(model, x=(2, 5, 8), x1=(2, 5)) == [2, 2, 2, 2, 10, 10]


@pytest.mark.parametrize(
    "build",
    [
        lambda y: y[:, 1],
        lambda y: y[:, ::-1][:, :1],
        lambda y: tf.nn.softmax(tf.transpose(y, [0, 2, 1]))[..., 0],
        lambda y: (y - tf.reduce_mean(y, 1, keepdims=True))[:, 0],
        lambda y: y[:, 0] + tf.reduce_max(y, 1),
        lambda y: (y + tf.transpose(y, [0, 2, 1]))[:, 0],
    ],
)
def test_work_that_other_tokens_feed_stays(graph_of, untouched, build):
    path = graph_of(lambda x: build(x @ weights(8, 8)), [None, 8, 8])
    assert untouched(path, "narrow-tokens") == set()


def test_a_flat_input_is_cut_by_token(graph_of, rewritten):
    path = graph_of(lambda x: tf.reshape(x @ weights(8, 8), [-1, 3, 2, 8])[:, -1], [12, 8])
    assert product_rows(rewritten(path, "narrow-tokens", x=(12, 8)).model) == [4]


SHAPES = st.sampled_from([(2, 3, 4, 6), (6, 4, 6), (2, 12, 6), (4, 6, 6), (12, 2, 2, 3), (3, 48)])


@settings(max_examples=25)
@given(SHAPES, SHAPES, st.integers(0, 3), st.sampled_from([0, -1]))
def test_any_reshape_keeps_the_same_elements(tmp_path_factory, first, second, axis, index):
    def build():
        hidden = tf.reshape(placeholder(24, 8) @ weights(8, 6), first) * weights(*first[1:])
        picked = (slice(None),) * (axis % len(second)) + (index,)
        tf.identity(tf.reshape(hidden, second)[picked], name="y")

    path = save_graph(tmp_path_factory.mktemp("narrow") / "g.pb", build)
    model = graphopt.rewrite(path, ["narrow-tokens"], verify=False).model
    (before,), (after,) = (run(m, x=weights(24, 8)).values() for m in (path, model))
    np.testing.assert_allclose(after, before, atol=1e-5)
