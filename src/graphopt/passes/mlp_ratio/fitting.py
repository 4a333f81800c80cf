"""Chooses the units to keep, and refits the layer that reads them."""

import numpy as np

from graphopt.passes.mlp_ratio.calibration import Moments

# Shares of a unit's variance. The second grows as the samples for each kept unit get fewer.
_MIN_RIDGE = 1e-4
_RIDGE = 0.05
_NORM_SHARE = 0.1
_CANDIDATES = 256
_PICKS_PER_ROUND = 64


def refit(
    moments: Moments, outgoing: np.ndarray, width: int, has_bias: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The units to keep, their new outgoing weights, and what to add to the bias.

    The ridge pulls towards the old weights, so a few samples change little.
    """
    mean = moments.sums / (moments.weight + 1) * has_bias
    covariance = moments.products / (moments.weight + 1) - np.outer(mean, mean)
    variance = np.maximum(np.diag(covariance), 0)
    ridge = (_MIN_RIDGE + _RIDGE * width / moments.count) * (variance.mean() + variance) + 1e-20
    covariance[np.diag_indices_from(covariance)] = variance + ridge
    reach = _shares(moments.sensitivity) + _NORM_SHARE * _shares(np.square(outgoing).sum(axis=1))
    kept = _most_informative(covariance, reach, width)
    fitted = np.linalg.solve(covariance[np.ix_(kept, kept)], covariance[kept] @ outgoing)
    return kept, fitted, mean @ outgoing - mean[kept] @ fitted


def _shares(amounts: np.ndarray) -> np.ndarray:
    return np.asarray(amounts / max(amounts.sum(), 1e-300))


def _most_informative(covariance: np.ndarray, reach: np.ndarray, count: int) -> np.ndarray:
    """Take, in turn, the unit with the most activation that those taken so far do not explain.

    This is a pivoted Cholesky factorisation, with each variance weighted by the unit's `reach`
    into the outputs. Each round picks among the leading candidates, then updates the others.
    """
    reach = reach + 1e-12 * reach.max() + 1e-30
    factor = np.zeros((count, len(covariance)))
    unexplained = np.diag(covariance).copy()
    kept: list[int] = []
    while (done := len(kept)) < count:
        scores = unexplained * reach
        scores[kept] = -np.inf
        leading = np.argsort(-scores, kind="stable")[: min(_CANDIDATES, len(scores) - done)]
        known = factor[:done, leading]
        residual = covariance[np.ix_(leading, leading)] - known.T @ known
        picks = leading[_pivots(residual, reach[leading], min(_PICKS_PER_ROUND, count - done))]
        rows = covariance[picks] - factor[:done, picks].T @ factor[:done]
        rows = np.linalg.solve(np.linalg.cholesky(rows[:, picks]), rows)
        factor[done : done + len(picks)] = rows
        unexplained -= np.square(rows).sum(axis=0)
        kept += picks.tolist()
    return np.sort(kept)


def _pivots(residual: np.ndarray, reach: np.ndarray, count: int) -> list[int]:
    picks: list[int] = []
    for _ in range(count):
        scores = np.diag(residual) * reach
        scores[picks] = -np.inf
        pick = int(scores.argmax())
        residual = residual - np.outer(residual[pick], residual[pick]) / residual[pick, pick]
        picks.append(pick)
    return picks
