"""DistilBERT fine-tuned on SST-2, with text to time it, calibrate it and judge it on."""

from pathlib import Path

import tensorflow as tf
from transformers import AutoTokenizer, TFDistilBertForSequenceClassification

from benchmarks.zoo.phrases import CALIBRATION, HELDOUT, Phrases
from benchmarks.zoo.reviews import compose
from benchmarks.zoo.samples import ROWS, Feeds, Samples
from benchmarks.zoo.tokens import SIGNATURE, encode

CHECKPOINT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
LENGTH = 128
# Sentences per review. The last two rows are padded, so that a lost mask changes the output.
SAMPLE_SENTENCES = [16] * (ROWS - 2) + [4, 2]
MIXED_SENTENCES = [1, 2, 4, 6, 8, 10, 12]


def export(path: Path) -> Samples:
    model = TFDistilBertForSequenceClassification.from_pretrained(CHECKPOINT)
    tokenizer = AutoTokenizer.from_pretrained(CHECKPOINT)

    def classify(input_ids: tf.Tensor, attention_mask: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"logits": model(input_ids=input_ids, attention_mask=attention_mask).logits}

    def reviews(phrases: Phrases, sentences: list[int], seed: int) -> Feeds:
        return encode(tokenizer, compose(phrases, sentences, seed), LENGTH)

    # Tracking only the weights spares a traced function for every Keras layer.
    module = tf.Module()
    module.weights = list(model.weights)
    module.serve = tf.function(classify, input_signature=SIGNATURE)
    tf.saved_model.save(module, str(path), signatures={"serving_default": module.serve})
    return Samples(
        reviews(HELDOUT, SAMPLE_SENTENCES, seed=0),
        extra={
            "calibration": reviews(CALIBRATION, MIXED_SENTENCES * 16, seed=1),
            "heldout": reviews(HELDOUT, MIXED_SENTENCES * 8, seed=2),
        },
    )
