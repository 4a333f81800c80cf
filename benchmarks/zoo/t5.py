"""T5-small's greedy generation loop, as a graph that is not compiled."""

from pathlib import Path

import tensorflow as tf
from transformers import AutoTokenizer, TFT5ForConditionalGeneration

from benchmarks.zoo.samples import Samples
from benchmarks.zoo.tokens import SIGNATURE, encode

CHECKPOINT = "google-t5/t5-small"
NEW_TOKENS = 16
# On random tokens T5 generates only padding, which any rewrite reproduces. Each translation
# here is longer than NEW_TOKENS, so the loop never stops early. The first prompt is the longest,
# so that batch 1 has no padding.
PROMPTS = [
    (
        "translate English to German: The old bridge over the river was closed for repairs last "
        "winter, so the children had to take a small boat to school every morning."
    ),
    (
        "translate English to French: My brother bought a blue bicycle at the market and rode it "
        "home through the rain without a coat."
    ),
    (
        "translate English to Romanian: The library will stay open until midnight during the week "
        "before the final examinations begin in June."
    ),
    (
        "translate English to German: We planted twelve apple trees behind the house, but only "
        "five of them survived the long and dry summer."
    ),
    (
        "translate English to French: The engineers tested the new engine for three months before "
        "they allowed anyone to fly with it."
    ),
    (
        "translate English to German: If the train is late again tomorrow, I will call the office "
        "and work from the kitchen table instead."
    ),
    (
        "translate English to French: She opened the letter slowly, read it twice, and then walked "
        "to the window to look at the sea."
    ),
    (
        "translate English to Romanian: Our neighbours sell bread and cheese on Saturdays, and "
        "people come from distant villages to buy them."
    ),
]


def export(path: Path) -> Samples:
    model = TFT5ForConditionalGeneration.from_pretrained(CHECKPOINT)

    def generate(input_ids: tf.Tensor, attention_mask: tf.Tensor) -> dict[str, tf.Tensor]:
        sequences = model.generate(
            input_ids, attention_mask=attention_mask, max_new_tokens=NEW_TOKENS, do_sample=False
        )
        return {"sequences": sequences}

    # Tracking only the weights spares a traced function for every Keras layer.
    module = tf.Module()
    module.weights = list(model.weights)
    module.serve = tf.function(generate, input_signature=SIGNATURE)
    tf.saved_model.save(module, str(path), signatures={"serving_default": module.serve})
    return Samples(encode(AutoTokenizer.from_pretrained(CHECKPOINT), PROMPTS))
