"""Keras 3 networks, exported by whichever back end KERAS_BACKEND names."""

import sys
from pathlib import Path

import keras
import numpy as np
from keras import applications, layers

from benchmarks.jax_exports.catalog import HEADS, LAYERS, POSITIONS, VOCABULARY, WIDTH


def _application(build):
    images = keras.Input((224, 224, 3))
    return build(weights=None, input_tensor=images, classifier_activation=None)


def _stack(shape, *body, dtype="float32"):
    return keras.Sequential([keras.Input(shape, dtype=dtype), *body])


def _lstm():
    return _stack((None, 64), layers.LSTM(128, return_sequences=True), layers.LSTM(64))


def _masked_bilstm():
    embedding = layers.Embedding(VOCABULARY, 48, mask_zero=True)
    recurrent = [layers.Bidirectional(layers.LSTM(64, return_sequences=True)), layers.GRU(32)]
    return _stack((None,), embedding, *recurrent, layers.Dense(5, "softmax"), dtype="int32")


def _unet():
    x = images = keras.Input((96, 96, 3))
    skips = []
    for width in (16, 32):
        skips.append(layers.Conv2D(width, 3, padding="same", activation="elu")(x))
        x = layers.MaxPool2D()(skips[-1])
    x = layers.SeparableConv2D(48, 3, padding="same", dilation_rate=2, activation="selu")(x)
    x = layers.Concatenate()([layers.Conv2DTranspose(32, 3, 2, "same")(x), skips[1]])
    x = layers.UpSampling2D()(layers.AveragePooling2D(3, 1, "same")(x))
    x = layers.GroupNormalization(8)(layers.Concatenate()([x, skips[0]]))
    return keras.Model(images, layers.Conv2D(4, 1, activation="softmax")(x))


def _transformer():
    """The twin of the Flax model, with the same products."""
    tokens = keras.Input((None,), dtype="int32")
    x = layers.Embedding(VOCABULARY, WIDTH)(tokens)
    x += layers.Embedding(POSITIONS, WIDTH)(keras.ops.cumsum(keras.ops.ones_like(tokens), 1) - 1)
    for _ in range(LAYERS):
        y = layers.LayerNormalization()(x)
        x += layers.MultiHeadAttention(HEADS, WIDTH // HEADS)(y, y, use_causal_mask=True)
        x += layers.Dense(WIDTH)(layers.Dense(4 * WIDTH, "gelu")(layers.LayerNormalization()(x)))
    return keras.Model(tokens, layers.Dense(VOCABULARY)(layers.LayerNormalization()(x)))


_MODELS = {
    "convnext-tiny": lambda: _application(applications.ConvNeXtTiny),
    "mobilenet-v2": lambda: _application(applications.MobileNetV2),
    "efficientnet-b0": lambda: _application(applications.EfficientNetB0),
    "resnet-50": lambda: _application(applications.ResNet50),
    "lstm": _lstm,
    "masked-bilstm": _masked_bilstm,
    "unet": _unet,
    "transformer": _transformer,
}


def export(name: str, folder: Path) -> None:
    """TensorFlow draws the weights, and JAX then takes them over."""
    model, stored = _MODELS[name](), folder / f"{name}.weights.h5"
    (x,) = model.inputs
    if keras.backend.backend() == "tensorflow":
        from benchmarks.zoo import weights

        weights.randomize(model)
        if len(x.shape) == 4:
            weights.calibrate(model, np.random.default_rng(0).uniform(0, 1, (8, *x.shape[1:])))
        model.save_weights(stored)
    else:
        model.load_weights(stored)
    spec = keras.InputSpec(x.dtype, x.shape, name="x")
    path = folder / f"{name}-{keras.backend.backend()}"
    model.export(str(path), verbose=False, input_signature=[spec])


if __name__ == "__main__":
    for each in sys.argv[2:]:
        export(each, Path(sys.argv[1]))
