"""A Flax decoder, exported by jax2tf for any batch and length."""

import sys
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import tensorflow as tf
from jax.experimental import jax2tf

from benchmarks.jax_exports.catalog import HEADS, LAYERS, POSITIONS, VOCABULARY, WIDTH


class Decoder(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        x = nn.Embed(VOCABULARY, WIDTH)(tokens)
        x += nn.Embed(POSITIONS, WIDTH)(jnp.arange(tokens.shape[1]))
        mask = nn.combine_masks(
            nn.make_causal_mask(tokens), nn.make_attention_mask(tokens >= 0, tokens > 0)
        )
        for _ in range(LAYERS):
            x += nn.MultiHeadDotProductAttention(HEADS)(nn.LayerNorm()(x), mask=mask)
            x += nn.Dense(WIDTH)(nn.gelu(nn.Dense(4 * WIDTH)(nn.LayerNorm()(x))))
        return nn.Dense(VOCABULARY)(nn.LayerNorm()(x))


def export(path: Path) -> None:
    model, module = Decoder(), tf.Module()
    weights, tree = jax.tree.flatten(model.init(jax.random.key(0), jnp.ones((1, 4), jnp.int32)))
    # Fresh biases are zero and fresh scales one, which would hide a mistake.
    module.weights = [tf.Variable(w + tf.random.normal(w.shape, 0, 0.03, seed=0)) for w in weights]
    converted = jax2tf.convert(
        lambda weights, tokens: model.apply(tree.unflatten(weights), tokens),
        polymorphic_shapes=[None, "batch, length"],
        with_gradient=False,
    )
    spec = tf.TensorSpec((None, None), tf.int32, "x")
    serve = tf.function(lambda x: converted(list(module.weights), x), autograph=False)
    tf.saved_model.save(module, str(path), signatures=serve.get_concrete_function(spec))


if __name__ == "__main__":
    export(Path(sys.argv[1], "transformer-jax"))
