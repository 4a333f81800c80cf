"""Keras 3 models, each with the batch that it is timed on."""

from pathlib import Path

import keras
import numpy as np
from keras import applications, layers


def _unet() -> keras.Model:
    x = images = keras.Input((128, 128, 3))
    skips = []
    for width in (16, 32, 64, 128):
        for _ in range(2):
            x = layers.Conv2D(width, 3, padding="same", activation="relu")(x)
        skips.append(x)
        x = layers.MaxPool2D()(x)
    for skip in reversed(skips):
        x = layers.Conv2DTranspose(skip.shape[-1], 2, strides=2)(x)
        x = layers.Concatenate()([x, skip])
        x = layers.Conv2D(skip.shape[-1], 3, padding="same", activation="relu")(x)
    return keras.Model(images, layers.Conv2D(2, 1, activation="softmax")(x))


def _transformer() -> keras.Model:
    tokens = keras.Input((96,), dtype="int32")
    x = layers.Embedding(5000, 256)(tokens)
    for _ in range(4):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 64)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(256)(layers.Dense(1024, "gelu")(x)))
    return keras.Model(tokens, layers.Dense(4)(layers.GlobalAveragePooling1D()(x)))


def _stack(shape: tuple[int, ...], *stack: keras.Layer, dtype: str = "float32") -> keras.Model:
    return keras.Sequential([keras.Input(shape, dtype=dtype), *stack])


def _cifar_cnn() -> keras.Model:
    stack = []
    for width in (32, 64, 128):
        stack += [layers.Conv2D(width, 3, padding="same"), layers.BatchNormalization()]
        stack += [layers.ReLU(), layers.MaxPool2D()]
    return _stack((32, 32, 3), *stack, layers.Flatten(), layers.Dense(10, "softmax"))


def _text_cnn() -> keras.Model:
    convolutions = [layers.Conv1D(128, 7, strides=s, activation="relu") for s in (1, 3, 3)]
    head = [layers.GlobalMaxPool1D(), layers.Dense(128, "relu"), layers.Dense(1, "sigmoid")]
    return _stack((500,), layers.Embedding(20000, 128), *convolutions, *head, dtype="int32")


def _bilstm() -> keras.Model:
    first = layers.Bidirectional(layers.LSTM(128, return_sequences=True))
    return _stack((100, 64), first, layers.Bidirectional(layers.LSTM(64)), layers.Dense(2))


_IMAGES = {"weights": None, "input_shape": (224, 224, 3)}
_MODELS = {
    "mobilenet-v3-small": (1, lambda: applications.MobileNetV3Small(**_IMAGES)),
    "inception-v3": (1, lambda: applications.InceptionV3(weights=None)),
    "unet": (2, _unet),
    "keras-transformer": (4, _transformer),
    "mlp": (16, lambda: _stack((784,), *(layers.Dense(n, "relu") for n in (1024, 512, 10)))),
    "vgg16-features": (1, lambda: applications.VGG16(include_top=False, **_IMAGES)),
    "densenet-121": (1, lambda: applications.DenseNet121(**_IMAGES)),
    "xception": (1, lambda: applications.Xception(weights=None)),
    "efficientnet-v2-b0": (2, lambda: applications.EfficientNetV2B0(**_IMAGES)),
    "cifar-cnn": (32, _cifar_cnn),
    "text-cnn": (8, _text_cnn),
    "bilstm": (4, _bilstm),
}


def export(name: str, path: Path) -> dict[str, np.ndarray]:
    batch, build = _MODELS[name]
    model = build()
    spec = model.inputs[0]
    feed = np.random.default_rng(0).uniform(0, 9, (batch, *spec.shape[1:])).astype(spec.dtype)
    signature = [keras.InputSpec(spec.dtype, spec.shape, name="x")]
    model.export(str(path), verbose=False, input_signature=signature)
    return {"x": feed}
