"""Compose review-like English from lists of phrases, reproducibly."""

import random

from benchmarks.zoo.phrases import Phrases, Topic


def compose(phrases: Phrases, sentences: list[int], seed: int) -> list[str]:
    """Return one review for each entry of `sentences`, with that many sentences."""
    rng = random.Random(seed)
    reviews = []
    for index, count in enumerate(sentences):
        topic = phrases.topics[index % len(phrases.topics)]
        # Mixed reviews put some logits near the decision boundary, where errors show.
        approval = rng.choice((0.0, 0.5, 0.8, 1.0))
        parts = [_sentence(phrases, topic, rng.random() < approval, rng) for _ in range(count)]
        reviews.append(" ".join(parts))
    return reviews


def _sentence(phrases: Phrases, topic: Topic, positive: bool, rng: random.Random) -> str:
    same, opposite = (topic.praise, topic.blame) if positive else (topic.blame, topic.praise)
    subject, other = rng.sample(topic.subjects, 2)
    first, second = rng.sample(same, 2)
    text = rng.choice(
        (
            f"{subject} {first}",
            f"{subject} {first} and {second}",
            f"{subject} {first}; {other} {second}",
            f"{other} {rng.choice(opposite)}, {rng.choice(phrases.contrasts)} {subject} {first}",
        )
    )
    if rng.random() < 0.4:
        text = f"{rng.choice(phrases.openers)}, {text}"
    return text[0].upper() + text[1:] + rng.choice("....!")
