"""Seeded weights under which a wrong rewrite changes the output.

Fresh Keras weights hide mistakes: biases are zero, norms are the identity, ConvNeXt scales every
block by 1e-6, and per-channel convolutions start so small that their branch barely counts.
"""

from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

layers = tf.keras.layers


def randomize(model: tf.keras.Model, seed: int = 0) -> None:
    """Redraw kernels, scales, offsets and biases. Recurrent kernels stay orthogonal."""
    rng = np.random.default_rng(seed)
    for layer in _layers(model):
        if isinstance(layer, layers.Normalization):
            _randomize_preprocessing(layer, rng)
        elif isinstance(layer, layers.BatchNormalization):
            _assign(layer.gamma, rng.uniform(0.5, 1.0, layer.gamma.shape))
            # Offsets centred on zero make a deep random network chaotic: it would amplify
            # rounding errors until a correct rewrite looked wrong.
            _assign(layer.beta, rng.normal(0.5, 0.3, layer.beta.shape))
        elif isinstance(layer, layers.LayerNormalization):
            _assign(layer.gamma, rng.uniform(0.5, 1.5, layer.gamma.shape))
            _assign(layer.beta, rng.normal(0, 0.2, layer.beta.shape))
        elif type(layer).__name__ == "LayerScale":  # ConvNeXt's, which Keras does not export.
            _assign(layer.gamma, rng.uniform(0.2, 0.8, layer.gamma.shape))
        elif isinstance(layer, layers.Dense | layers.Conv2D | layers.DepthwiseConv2D):
            kernel = layer.weights[0]
            shape = tuple(kernel.shape)
            fan_in = np.prod(shape[:2] if isinstance(layer, layers.DepthwiseConv2D) else shape[:-1])
            _assign(kernel, rng.normal(0, fan_in**-0.5, shape))
        bias = getattr(layer, "bias", None)
        if bias is not None:  # Added, so that an LSTM keeps its forget-gate bias.
            _assign(bias, bias.numpy() + rng.normal(0, 0.1, bias.shape))


def calibrate(model: tf.keras.Model, batch: NDArray[np.float32]) -> None:
    """Set every batch norm's moving statistics to those it sees on `batch`."""
    norms = [layer for layer in _layers(model) if isinstance(layer, layers.BatchNormalization)]
    if not norms:
        return
    # One training step without momentum copies the statistics; dropout would inflate them.
    settings = [(layer, "momentum") for layer in norms]
    settings += [(layer, "rate") for layer in _layers(model) if isinstance(layer, layers.Dropout)]
    saved = [getattr(layer, attribute) for layer, attribute in settings]
    for layer, attribute in settings:
        setattr(layer, attribute, 0.0)
    model(batch, training=True)
    for (layer, attribute), value in zip(settings, saved, strict=True):
        setattr(layer, attribute, value)


def _randomize_preprocessing(layer: Any, rng: np.random.Generator) -> None:
    if layer.weights:  # Without weights, the statistics were given to the constructor.
        _assign(layer.adapt_mean, rng.uniform(0.4, 0.6, layer.adapt_mean.shape))
        _assign(layer.adapt_variance, rng.uniform(0.04, 0.08, layer.adapt_variance.shape))
        layer.finalize_state()


def _layers(model: tf.keras.Model) -> list[Any]:
    # Neither Keras has a public way to reach the layers inside a custom layer.
    return list(model._flatten_layers())


def _assign(variable: Any, value: NDArray[Any]) -> None:
    variable.assign(value.astype(np.float32))
