"""A sentence encoder of free length: MiniLM, averaged over the tokens and normalised."""

from pathlib import Path

import tensorflow as tf
from transformers import AutoTokenizer, TFBertModel

from benchmarks.zoo.phrases import HELDOUT
from benchmarks.zoo.reviews import compose
from benchmarks.zoo.samples import ROWS, Samples
from benchmarks.zoo.tokens import SIGNATURE, encode

CHECKPOINT = "sentence-transformers/all-MiniLM-L6-v2"
LENGTH = 32


def export(path: Path) -> Samples:
    model = TFBertModel.from_pretrained(CHECKPOINT)

    def embed(input_ids: tf.Tensor, attention_mask: tf.Tensor) -> dict[str, tf.Tensor]:
        tokens = model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = tf.cast(attention_mask, tf.float32)[..., None]
        mean = tf.reduce_sum(tokens * mask, 1) / tf.maximum(tf.reduce_sum(mask, 1), 1e-9)
        return {"embedding": tf.math.l2_normalize(mean, 1)}

    module = tf.Module()
    module.weights = list(model.weights)
    module.serve = tf.function(embed, input_signature=SIGNATURE)
    tf.saved_model.save(module, str(path), signatures={"serving_default": module.serve})
    texts = compose(HELDOUT, [4] * (ROWS - 2) + [2, 1], seed=0)
    return Samples(encode(AutoTokenizer.from_pretrained(CHECKPOINT), texts, LENGTH))
