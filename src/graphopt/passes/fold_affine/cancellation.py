"""Keeps a shift that centres large values from being folded.

`x - mean` is exact where `x` is near the mean. Once the mean is in a bias, the same difference is
taken between two rounded numbers, and a scale or a kernel may make that error as large as it likes.
"""

from collections.abc import Sequence

import numpy as np

from graphopt.ir import types
from graphopt.passes.fold_affine import steps
from graphopt.passes.fold_affine.products import Product
from graphopt.passes.fold_affine.steps import AffineStep
from graphopt.rewriting import Rewriter

REASON = "folding so large a shift would cancel digits"
# In float32 this much costs about 1e-5 of a unit-sized value.
_MAX_SHIFT = 256.0
# Inside a product the spread of the input is unknown, and may be scaled up later.
MAX_RESPONSE = 32.0
_MAX_IN_16_BITS = 16.0


def has_large_shift(rw: Rewriter, chain: Sequence[AffineStep], size: int) -> bool:
    """Whether any step's shift is large, once the scales after it have been applied."""
    limit, later = _limit(chain[0], _MAX_SHIFT), np.ones(size)
    with np.errstate(all="ignore"):
        for step in reversed(chain):
            scale, shift = steps.composed(rw, [step], size)
            effective = np.abs(shift * later)
            if (effective[np.isfinite(effective)] > limit).any():
                return True
            later = later * scale
    return False


def has_large_response(
    product: Product, kernel: np.ndarray, shift: np.ndarray, step: AffineStep
) -> bool:
    """Whether the terms that the shift adds to one of the product's sums are large."""
    squares = product.response(kernel**2, shift**2)
    return bool(squares.max() > _limit(step, MAX_RESPONSE) ** 2)


def _limit(step: AffineStep, in_float32: float) -> float:
    return in_float32 if step.source.dtype in types.PRECISE_FLOATS else _MAX_IN_16_BITS
