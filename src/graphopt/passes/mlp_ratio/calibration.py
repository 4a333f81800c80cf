"""Gathers the second moments of each block's hidden units on the user's inputs."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from graphopt.passes.mlp_ratio.blocks import Block
from graphopt.rewriting import PassContext
from graphopt.rewriting.context import Probe


class Moments:
    """Sums over samples, from which any linear fit between the units follows."""

    def __init__(self, width: int) -> None:
        self.count = 0
        self.padding = 0
        self.sums = np.zeros(width)
        self.products = np.zeros((width, width))

    def add(self, samples: np.ndarray) -> None:
        samples = samples[np.isfinite(samples).all(axis=1)].astype(np.float32, copy=False)
        self.count += len(samples)
        self.sums += samples.sum(axis=0, dtype=np.float64)
        self.products += samples.T @ samples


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
    for rows, arrays in observation.batches:
        for (block, layer), array in zip(watched, arrays, strict=True):
            if array is None:
                continue
            samples = np.moveaxis(array, layer.source.axis, -1)
            real = _real_samples([mask[rows] for mask in masks], samples.shape[:-1])
            moments[block].add(samples.reshape(-1, block.width)[real])
            moments[block].padding += int((~real).sum())
    return {block: found for block, found in moments.items() if found.count}


def _real_samples(masks: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    fitting = [mask.ravel() for mask in masks if mask.size == math.prod(shape)]
    return np.any(fitting, axis=0) if fitting else np.ones(math.prod(shape), bool)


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
