"""The scale and the tolerance that suit each output, from the ops that compute it."""

from collections.abc import Iterable
from functools import cache

from graphopt.analysis import op_kinds
from graphopt.analysis.calls import CallGraph
from graphopt.analysis.origins import origins
from graphopt.ir import Node, Program, Signature
from graphopt.measure.safety import nodes_run
from graphopt.measure.verification.compare import (
    LOW_PRECISION_TOLERANCE,
    TOLERANCE,
    Yardstick,
    is_float,
    magnitudes,
    overall_scale,
)
from graphopt.targets.runner import Arrays

LOOSE = 1e-3
"""A tolerance above this is no longer about rounding, and holds for a tensor as a whole."""

_ARITHMETIC = (op_kinds.ELEMENTWISE - {"Cast"}) | op_kinds.REDUCTIONS | op_kinds.PRODUCTS
_ARITHMETIC |= {"Softmax"}
_SATURATING = op_kinds.ops("Sigmoid Tanh Softmax")
_SORTING = ("TopK", "NonMaxSuppression", "CombinedNonMaxSuppression", "XlaSort", "XlaVariadicSort")
# Another runtime's sigmoid may be off by 2e-7, even where it is smaller than that.
_SIGMOID_SCALE = 3e-3


def rounding_tolerance(nodes: Iterable[Node]) -> float:
    """What computes in half precision rounds that coarsely, whatever its outputs are."""
    dtypes = {n.output().dtype for n in nodes if n.op in _ARITHMETIC or "Conv" in n.op}
    return max([TOLERANCE, *(LOW_PRECISION_TOLERANCE.get(dtype or "", 0) for dtype in dtypes)])


class Yardsticks:
    def __init__(
        self,
        program: Program,
        signature: Signature,
        tolerance: float | None,
        is_converted: bool = False,
    ) -> None:
        """`tolerance` is the user's."""
        self._program, self._signature = program, signature
        self._tolerance, self._is_converted = tolerance, is_converted
        self._calls = CallGraph(program)
        self._coarsest = rounding_tolerance(nodes_run(program, signature))
        self._origins = cache(self._find_origins)

    def coarse(self, name: str) -> Yardstick:
        if self._tolerance is not None:
            return Yardstick(self._tolerance, for_integers=True)
        is_traceable = self._coarsest > TOLERANCE and name in self._signature.outputs
        return Yardstick(
            rounding_tolerance(self._origins(name)) if is_traceable else self._coarsest
        )

    def fitted(self, name: str, usual: Arrays, is_usual: bool, by_element: bool) -> Yardstick:
        """`usual` are the outputs of the first call, which may be the one to be judged."""
        plain, least = self.coarse(name), 0.0
        if is_float(usual[name]):
            scale = overall_scale(magnitudes(usual[name]))
            least = 0.0 if is_usual else scale
            if self._is_converted and scale < _SIGMOID_SCALE and "Sigmoid" in self._ops(name):
                least = _SIGMOID_SCALE if (usual[name] >= 0).all() else least
        by_element &= plain.tolerance <= LOOSE
        return Yardstick(plain.tolerance, by_element, least, plain.for_integers)

    def is_ranked(self, name: str) -> bool:
        return any(op.startswith(_SORTING) for op in self._ops(name))

    def ranks_saturated_scores(self, name: str) -> bool:
        """Large inputs make such scores equal, and each runtime picks other winners."""
        ops = self._ops(name)
        picks = self.is_ranked(name) or not ops.isdisjoint(("ArgMax", "ArgMin"))
        return picks and not _SATURATING.isdisjoint(ops)

    def _ops(self, name: str) -> set[str]:
        return {node.op for node in self._origins(name)}

    def _find_origins(self, name: str) -> set[Node]:
        ref = self._signature.outputs.get(name)
        if ref is None or ref.node_name not in self._program.main:
            return set()
        return origins(self._calls, self._signature, name)
