"""Microsoft's ResNet-50 with its ImageNet weights, for what depends on real ranges."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from transformers import TFResNetForImageClassification

from benchmarks.zoo.samples import ROWS, Samples

CHECKPOINT = "microsoft/resnet-50"
_SHAPE = (224, 224, 3)


def export(path: Path) -> Samples:
    model = TFResNetForImageClassification.from_pretrained(CHECKPOINT)

    def classify(images: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"logits": model(pixel_values=tf.transpose(images, [0, 3, 1, 2])).logits}

    module = tf.Module()
    module.weights = list(model.weights)
    module.serve = tf.function(
        classify, input_signature=[tf.TensorSpec((None, *_SHAPE), name="images")]
    )
    tf.saved_model.save(module, str(path), signatures={"serving_default": module.serve})
    return Samples(
        {"images": np.random.default_rng(0).standard_normal((ROWS, *_SHAPE), np.float32)}
    )
