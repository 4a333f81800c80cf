"""Gathers the second moments of each block's hidden units on the user's inputs."""

from collections.abc import Mapping, Sequence

import numpy as np

from graphopt.passes.mlp_ratio.blocks import Block
from graphopt.rewriting import PassContext
from graphopt.rewriting.context import Probe

# What every sample weighs, beside a mean of one for its effect on the outputs.
_BASE_WEIGHT = 0.1


class Moments:
    """Weighted sums over samples, from which any linear fit between the units follows."""

    def __init__(self, width: int) -> None:
        self.count = 0
        self.padding = 0
        self.weight = 0.0
        self.sums = np.zeros(width)
        self.products = np.zeros((width, width))
        self.sensitivity = np.zeros(width)
        """How much the outputs depend on each unit; zeros where that is not known."""

    def add(self, samples: np.ndarray, gradients: np.ndarray | None) -> None:
        """A classifier may read one token in a hundred, so samples count by their gradients."""
        finite = np.isfinite(samples).all(axis=1)
        samples, weights = samples[finite], np.ones(finite.sum(), np.float32)
        squares = np.square(0 if gradients is None else gradients[finite], dtype=np.float64)
        if 0 < (total := squares.sum()) < np.inf:
            self.sensitivity += squares.sum(axis=0) * len(samples) / total
            effects = np.sqrt(squares.sum(axis=1))
            weights = (_BASE_WEIGHT + effects / effects.mean()).astype(np.float32)
        scaled = samples * np.sqrt(weights)[:, None]
        self.count += len(samples)
        self.weight += float(weights.sum())
        self.sums += weights @ samples
        self.products += scaled.T @ scaled


def calibrate(context: PassContext, blocks: Sequence[Block]) -> dict[Block, Moments]:
    """Leaves out the blocks whose activations cannot be seen."""
    observe = context.settings.observe
    if observe is None or not blocks:
        return {}
    watched = [(block, layer) for block in blocks for layer in block.projections]
    probes = [Probe(layer.frame.path, layer.node, layer.slot) for _, layer in watched]
    moments = {block: Moments(block.width) for block in blocks}
    observation = observe(context.program, probes)
    masks = real_positions(observation.feeds)
    for rows, found in observation.batches:
        for (block, layer), seen in zip(watched, found, strict=True):
            if seen is not None:
                real = _real_samples([mask[rows] for mask in masks], seen.value.size // block.width)
                axis, gradient = layer.source.axis, seen.gradient
                gradients = None if gradient is None else _samples(gradient, axis, real)
                moments[block].add(_samples(seen.value, axis, real), gradients)
                moments[block].padding += int((~real).sum())
    return {block: found for block, found in moments.items() if found.count}


def _samples(array: np.ndarray, axis: int, real: np.ndarray) -> np.ndarray:
    rows = np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis])
    return np.asarray(rows[real], np.float32)


def _real_samples(masks: list[np.ndarray], count: int) -> np.ndarray:
    fitting = [mask.ravel() for mask in masks if mask.size == count]
    return np.asarray(np.any(fitting, axis=0)) if fitting else np.ones(count, bool)


def real_positions(feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """For each padded sequence input, where it is not padding.

    A mask is a matrix of zeros and ones whose rows each have their ones at one end. Without one,
    padding is the token that occurs only in runs at the ends of the rows.
    """
    matrices = {n: a for n, a in feeds.items() if a.ndim == 2 and a.size and a.dtype.kind in "biuf"}
    binary = {n: a != 0 for n, a in matrices.items() if np.isin(a, (0, 1)).all()}
    tokens = [a for n, a in matrices.items() if n not in binary and a.dtype.kind in "iu"]
    masks = [mask for mask in binary.values() if _is_padded_right(mask)]
    # Segment ids end in ones too, but no row of them is all ones.
    masks = masks or [m for m in binary.values() if _is_padded_right(m[:, ::-1]) and m[:, 0].any()]
    if masks:
        return masks
    for ids in tokens:
        values, counts = np.unique(ids[:, -1], return_counts=True)
        guesses = [ids != value for value in values[np.argsort(-counts)][:2]]
        masks += [g for g in guesses if _is_padded_right(g) and not g[:, -2:].any(axis=1).all()][:1]
    return masks


def _is_padded_right(mask: np.ndarray) -> bool:
    return bool(mask[:, 0].all() and (mask[:, :-1] >= mask[:, 1:]).all())
