"""FocalNet, with the defaults of FocalNet-Tiny LRF, for Keras 2 and Keras 3.

It is written the way a user would port it, with grouped convolutions and a slice per gate,
because those are the patterns that the optimizer has to find.
"""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

keras = tf.keras  # Keras 3, or tf_keras when TF_USE_LEGACY_KERAS=1.
layers = keras.layers


class FocalModulation(layers.Layer):
    """Multiplies a query by a gated sum of ever wider contexts."""

    def __init__(self, channels: int, kernels: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.channels = channels
        self.project_in = layers.Dense(2 * channels + len(kernels) + 1, name="project_in")
        self.levels = [
            layers.Conv2D(
                channels,
                kernel,
                padding="same",
                groups=channels,
                use_bias=False,
                activation="gelu",
                name=f"focal_level{level}",
            )
            for level, kernel in enumerate(kernels)
        ]
        self.modulator = layers.Conv2D(channels, 1, name="modulator")
        self.project_out = layers.Dense(channels, name="project_out")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        count = len(self.levels)
        sizes = [self.channels, self.channels, count + 1]
        query, context, gates = tf.split(self.project_in(x), sizes, axis=-1)
        gated = []
        for level, convolution in enumerate(self.levels):
            context = convolution(context)
            gated.append(context * gates[..., level : level + 1])
        pooled = keras.activations.gelu(tf.reduce_mean(context, axis=[1, 2], keepdims=True))
        gated.append(pooled * gates[..., count : count + 1])
        return self.project_out(query * self.modulator(sum(gated[1:], gated[0])))


def build(
    embed: int = 96,
    depths: Sequence[int] = (2, 2, 6, 2),
    image_size: int = 224,
    mlp_ratio: float = 4.0,
    classes: int = 1000,
    kernels: Sequence[int] = (3, 5, 7),
) -> tf.keras.Model:
    """Return a model from `images` to logits. Each stage doubles the channels of the last."""
    x = images = keras.Input((image_size, image_size, 3), name="images")
    for stage, depth in enumerate(depths):
        channels = embed * 2**stage
        patch = 2 if stage else 4
        x = layers.Conv2D(channels, patch, strides=patch, name=f"stage{stage}_embed")(x)
        x = _norm(x, f"stage{stage}_embed_norm")
        for block in range(depth):
            x = _block(x, channels, kernels, mlp_ratio, f"stage{stage}_block{block}")
    x = layers.GlobalAveragePooling2D(name="head_pool")(_norm(x, "head_norm"))
    return keras.Model(images, layers.Dense(classes, name="logits")(x), name="focalnet")


def _block(x: Any, channels: int, kernels: Sequence[int], mlp_ratio: float, name: str) -> Any:
    y = _norm(x, f"{name}_modulation_norm")
    y = FocalModulation(channels, kernels, name=f"{name}_modulation")(y)
    x = layers.Add(name=f"{name}_modulation_residual")([x, y])
    y = _norm(x, f"{name}_mlp_norm")
    y = layers.Dense(int(channels * mlp_ratio), activation="gelu", name=f"{name}_mlp_expand")(y)
    y = layers.Dense(channels, name=f"{name}_mlp_contract")(y)
    return layers.Add(name=f"{name}_mlp_residual")([x, y])


def _norm(x: Any, name: str) -> Any:
    return layers.LayerNormalization(epsilon=1e-5, name=name)(x)
