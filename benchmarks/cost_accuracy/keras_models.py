"""Keras 3 models, each with the batch that it is timed on."""

from pathlib import Path

import keras
import numpy as np
from keras import applications, layers

from benchmarks.cost_accuracy import small_op_models
from benchmarks.cost_accuracy.small_op_models import stack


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


def _cifar_cnn() -> keras.Model:
    body = []
    for width in (32, 64, 128):
        body += [layers.Conv2D(width, 3, padding="same"), layers.BatchNormalization()]
        body += [layers.ReLU(), layers.MaxPool2D()]
    return stack((32, 32, 3), *body, layers.Flatten(), layers.Dense(10, "softmax"))


def _text_cnn() -> keras.Model:
    convolutions = [layers.Conv1D(128, 7, strides=s, activation="relu") for s in (1, 3, 3)]
    head = [layers.GlobalMaxPool1D(), layers.Dense(128, "relu"), layers.Dense(1, "sigmoid")]
    return stack((500,), layers.Embedding(20000, 128), *convolutions, *head, dtype="int32")


def _mixer() -> keras.Model:
    images = keras.Input((224, 224, 3))
    x = layers.Reshape((196, 384))(layers.Conv2D(384, 16, strides=16)(images))
    for _ in range(6):
        y = layers.Permute((2, 1))(layers.LayerNormalization()(x))
        x = x + layers.Permute((2, 1))(layers.Dense(196)(layers.Dense(256, "gelu")(y)))
        x = x + layers.Dense(384)(layers.Dense(1536, "gelu")(layers.LayerNormalization()(x)))
    return keras.Model(images, layers.Dense(100)(layers.GlobalAveragePooling1D()(x)))


def _generator() -> keras.Model:
    body = [layers.Dense(8 * 8 * 256), layers.Reshape((8, 8, 256))]
    for width in (256, 128, 64):
        body += [layers.Conv2DTranspose(width, 4, 2, "same"), layers.BatchNormalization()]
        body += [layers.LeakyReLU(), layers.Conv2D(width, 3, padding="same", activation="relu")]
    return stack((128,), *body, layers.Conv2D(3, 5, padding="same", activation="tanh"))


def _super_resolution() -> keras.Model:
    images = keras.Input((64, 64, 3))
    x = layers.Conv2D(48, 3, padding="same")(images)
    for _ in range(8):
        y = layers.Conv2D(48, 3, padding="same", activation="relu")(x)
        x = x + 0.1 * layers.Conv2D(48, 3, padding="same")(y)
    x = layers.Conv2D(24, 3, padding="same", activation="relu")(layers.UpSampling2D()(x))
    return keras.Model(images, layers.Conv2D(3, 3, padding="same")(x))


def _point_net() -> keras.Model:
    body = []
    for width in (64, 64, 128, 1024):
        body += [layers.Conv1D(width, 1), layers.BatchNormalization(), layers.ReLU()]
    head = [layers.Dense(width, "relu") for width in (512, 256, 40)]
    return stack((1024, 3), *body, layers.GlobalMaxPool1D(), *head)


def _video_cnn() -> keras.Model:
    body = []
    for width in (24, 48, 96):
        body += [layers.Conv3D(width, 3, padding="same", activation="relu"), layers.MaxPool3D()]
    return stack((16, 56, 56, 3), *body, layers.GlobalAveragePooling3D(), layers.Dense(50))


def _dilated_segmenter() -> keras.Model:
    x = images = keras.Input((256, 256, 3))
    for width in (40, 80, 160):
        x = layers.Conv2D(width, 3, 2, "same", activation="relu")(x)
        x = layers.ReLU()(
            layers.BatchNormalization()(layers.SeparableConv2D(width, 3, 1, "same")(x))
        )
    branches = [layers.Conv2D(120, 3, padding="same", dilation_rate=n)(x) for n in (1, 2, 4, 8)]
    x = layers.Conv2D(120, 1, activation="relu")(layers.Concatenate()(branches))
    x = layers.UpSampling2D(4, interpolation="bilinear")(x)
    return keras.Model(images, layers.Conv2D(21, 3, padding="same")(x))


def _signal_resnet() -> keras.Model:
    x = leads = keras.Input((4096, 12))
    for width in (64, 128, 192, 256):
        y = layers.ReLU()(layers.BatchNormalization()(layers.Conv1D(width, 15, 1, "same")(x)))
        y = layers.Conv1D(width, 15, 4, "same")(y) + layers.Conv1D(width, 1)(layers.MaxPool1D(4)(x))
        x = layers.ReLU()(layers.BatchNormalization()(y))
    return keras.Model(leads, layers.Dense(6, "sigmoid")(layers.Flatten()(x)))


def _detector() -> keras.Model:
    body = []
    for width in (16, 32, 64, 128, 256, 512):
        body += [layers.Conv2D(width, 3, padding="same", use_bias=False)]
        body += [layers.BatchNormalization(), layers.LeakyReLU(0.1), layers.MaxPool2D()]
    return stack((320, 320, 3), *body, layers.Conv2D(75, 1))


def _pose_estimator() -> keras.Model:
    body = []
    for width, stride in ((40, 2), (80, 2), (80, 1), (160, 2), (160, 1), (320, 2)):
        body += [layers.Conv2D(width, 3, stride, "same"), layers.BatchNormalization()]
        body += [layers.ReLU()]
    head = [layers.Conv2DTranspose(96, 4, 2, "same", activation="relu") for _ in range(2)]
    return stack((256, 192, 3), *body, *head, layers.Conv2D(17, 1))


_IMAGES = {"weights": None, "input_shape": (224, 224, 3)}
_MODELS = {
    "mobilenet-v3-small": (1, lambda: applications.MobileNetV3Small(**_IMAGES)),
    "inception-v3": (1, lambda: applications.InceptionV3(weights=None)),
    "small-unet": (2, _unet),
    "keras-transformer": (4, _transformer),
    "mlp": (16, lambda: stack((784,), *(layers.Dense(n, "relu") for n in (1024, 512, 10)))),
    "vgg16-features": (1, lambda: applications.VGG16(include_top=False, **_IMAGES)),
    "densenet-121": (1, lambda: applications.DenseNet121(**_IMAGES)),
    "xception": (1, lambda: applications.Xception(weights=None)),
    "efficientnet-v2-b0": (2, lambda: applications.EfficientNetV2B0(**_IMAGES)),
    "cifar-cnn": (32, _cifar_cnn),
    "text-cnn": (8, _text_cnn),
    "mobilenet-v1": (4, lambda: applications.MobileNet(**_IMAGES)),
    "resnet-101-v2": (1, lambda: applications.ResNet101V2(**_IMAGES)),
    "mlp-mixer": (2, _mixer),
    "generator": (4, _generator),
    "nasnet-mobile": (1, lambda: applications.NASNetMobile(**_IMAGES)),
    "mobilenet-v3-large": (2, lambda: applications.MobileNetV3Large(**_IMAGES)),
    "super-resolution": (1, _super_resolution),
    "point-net": (4, _point_net),
    "video-cnn": (1, _video_cnn),
    "inception-resnet-v2": (1, lambda: applications.InceptionResNetV2(weights=None)),
    "dilated-segmenter": (1, _dilated_segmenter),
    "signal-resnet": (2, _signal_resnet),
    "detector": (1, _detector),
    "densenet-169": (1, lambda: applications.DenseNet169(**_IMAGES)),
    "efficientnet-b2": (1, lambda: applications.EfficientNetB2(weights=None)),
    "resnet-50-v2": (2, lambda: applications.ResNet50V2(**_IMAGES)),
    "resnet-101": (2, lambda: applications.ResNet101(**_IMAGES)),
    "pose-estimator": (1, _pose_estimator),
    "resnet-152-v2": (1, lambda: applications.ResNet152V2(**_IMAGES)),
    **small_op_models.MODELS,
}


def export(name: str, path: Path) -> dict[str, np.ndarray]:
    batch, build = _MODELS[name]
    model = build()
    inputs = {x.name: x for x in model.inputs} if model.inputs[1:] else {"x": model.inputs[0]}
    specs = {key: keras.InputSpec(x.dtype, x.shape, name=key) for key, x in inputs.items()}
    model.export(str(path), verbose=False, input_signature=[specs.get("x", specs)])
    random = np.random.default_rng(0)
    return {
        k: random.uniform(0, 9, (batch, *x.shape[1:])).astype(x.dtype) for k, x in specs.items()
    }
