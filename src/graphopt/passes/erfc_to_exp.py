"""Erfc from ops that every runtime has, with as many digits in its tail as anywhere else."""

import math
from functools import cache

import numpy as np

from graphopt.ir import Value
from graphopt.rewriting import Any, Op, PassContext, Rewriter, apply_rules, register_pass, rule
from graphopt.rewriting.building import polynomial
from graphopt.rewriting.place import Place

_DEGREES = {"float32": 11, "float64": 24}
_UNDERFLOW = 26.5
"""Beyond this, Erfc is too small for float64."""


@register_pass("erfc-to-exp", place=Place("lower"))
def erfc_to_exp(context: PassContext) -> None:
    """Write Erfc as the exponential of a polynomial, which is slower than erfc-to-erf's form
    but keeps the smallest results accurate."""
    apply_rules(context, [erfc_as_exponential])


@rule(Op("Erfc", Any("x")))
def erfc_as_exponential(rw: Rewriter, x: Value) -> Value:
    """For z >= 0 and t = 2 / (2 + z), erfc(z) is t * exp(p(2t - 1) - z²) with a smooth p."""
    dtype = "float64" if x.dtype == "float64" else "float32"
    wide = rw.cast(x, dtype)
    is_negative = rw.op("Less", wide, 0)
    # Abs would have no gradient at 0.
    z = rw.op("SelectV2", is_negative, rw.op("Neg", wide), wide)
    t = rw.op("RealDiv", 2, rw.op("AddV2", z, 2))
    p = polynomial(rw, rw.op("Sub", rw.op("Mul", t, 2), 1), _coefficients(_DEGREES[dtype]))
    tail = rw.op("Mul", t, rw.op("Exp", rw.op("Sub", p, rw.op("Square", z))))
    return rw.cast(rw.op("SelectV2", is_negative, rw.op("Sub", 2, tail), tail), x.dtype or dtype)


@cache
def _coefficients(degree: int) -> list[float]:
    """Of p, the highest power first."""

    def p(u: float) -> float:
        t = (u + 1) / 2
        z = 2 / t - 2
        return math.log(math.erfc(z) / t) + z * z

    domain = [4 / (2 + _UNDERFLOW) - 1, 1]
    fitted = np.polynomial.Chebyshev.interpolate(np.vectorize(p), degree, domain)
    return [float(c) for c in fitted.convert(kind=np.polynomial.Polynomial).coef[::-1]]
