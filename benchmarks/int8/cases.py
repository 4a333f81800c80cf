"""Each pretrained model with its metric, its examples, and others that no search sees."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.zoo.phrases import CALIBRATION, HELDOUT
from benchmarks.zoo.reviews import compose
from benchmarks.zoo.samples import Feeds

_PHOTOS = ("astronaut", "chelsea", "coffee", "rocket")
_MEAN, _DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


class Case(NamedTuple):
    metric: str
    limit: float
    count: int
    """Of the examples for the search. Half as many more are the unseen ones."""
    examples: Callable[[int], Feeds]


def _reviews(count: int, sentences: list[int]) -> list[str]:
    lengths = sentences * (count // len(sentences))
    texts = sorted({t for each in (CALIBRATION, HELDOUT) for t in compose(each, lengths, seed=3)})
    return random.Random(0).sample(texts, count)


def _encoded(checkpoint: str, texts: list[str], length: int) -> Feeds:
    from transformers import AutoTokenizer

    from benchmarks.zoo.tokens import encode

    return encode(AutoTokenizer.from_pretrained(checkpoint), texts, length)


def _sentiments(count: int) -> Feeds:
    from benchmarks.zoo.distilbert import CHECKPOINT, LENGTH, MIXED_SENTENCES

    return _encoded(CHECKPOINT, _reviews(count, MIXED_SENTENCES), LENGTH)


def _sentences(count: int) -> Feeds:
    from benchmarks.zoo.minilm import CHECKPOINT, LENGTH

    return _encoded(CHECKPOINT, _reviews(count, [1, 2]), LENGTH)


def _prompts(count: int) -> Feeds:
    from benchmarks.zoo.t5 import CHECKPOINT

    texts = [f"translate English to German: {text}" for text in _reviews(count, [1])]
    return _encoded(CHECKPOINT, texts, 32)


def _crops(count: int) -> Feeds:
    """Large crops of the photographs that scikit-image and scikit-learn ship."""
    from PIL import Image
    from skimage import data
    from sklearn.datasets import load_sample_images

    photos = [*(getattr(data, name)() for name in _PHOTOS), *load_sample_images().images]
    rng, crops = np.random.default_rng(0), []
    for index in range(count):
        photo = photos[index % len(photos)]
        side = int(min(photo.shape[:2]) * rng.uniform(0.6, 1))
        top, left = (rng.integers(size - side + 1) for size in photo.shape[:2])
        crop = Image.fromarray(photo[top : top + side, left : left + side]).resize((224, 224))
        crops.append(np.asarray(crop)[:, :: rng.choice([1, -1])])
    return {"images": (np.stack(crops) / np.float32(255) - _MEAN) / _DEVIATION}


CASES = {
    "distilbert": Case("top1", 0.01, 1400, _sentiments),
    "minilm": Case("cosine", 0.01, 600, _sentences),
    "t5-small": Case("tokens", 0.05, 600, _prompts),
    "resnet-50-pretrained": Case("top1", 0.01, 1400, _crops),
}


def write_data(name: str, folder: Path) -> None:
    case = CASES[name]
    feeds = case.examples(case.count * 3 // 2)
    for kind, rows in (
        ("data", slice(case.count)),
        ("unseen", slice(case.count, None)),
        ("inputs", slice(1)),
    ):
        np.savez(folder / f"{kind}.npz", **{key: array[rows] for key, array in feeds.items()})
