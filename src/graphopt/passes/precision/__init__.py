"""Mixed precision on an exported graph, and the way back to float32."""

from typing import Annotated, Literal

from graphopt.analysis import op_kinds
from graphopt.passes.precision.lowering import lower
from graphopt.passes.precision.widening import widen
from graphopt.passes.weights.drop_unread_weights import drop_unread_weights
from graphopt.passes.weights.store_weights import large_constants
from graphopt.rewriting import PassContext, Place, Try, register_pass
from graphopt.rewriting.options import compile_pattern

_HALVES = frozenset({"float16", "bfloat16"})
_WEIGHT_BYTES = 2048
_PLACE = Place(
    "store",
    [Try(0.3, "dtype=bfloat16,keep=Depthwise")],
    op_kinds.PRODUCTS | op_kinds.CONVOLUTIONS,
    does="compute in half precision",
)


@register_pass("precision", fidelity="approximate", place=_PLACE)
def precision(
    context: PassContext,
    *,
    dtype: Annotated[
        Literal["bfloat16", "float16", "float32"], "float32 undoes a half-precision export"
    ],
    keep: Annotated[
        str | None, "a regular expression: nodes whose name or op it matches stay in float32"
    ] = None,
) -> None:
    """Run products and convolutions in a 16-bit type, and reductions, normalisation and softmax
    in float32. The signature stays as it is."""
    kept = compile_pattern("keep", keep)
    widen(context, _HALVES - {dtype})
    if dtype in _HALVES:
        lower(context, dtype, kept)
        if any(
            node.output().dtype == dtype for node in large_constants(context.graphs, _WEIGHT_BYTES)
        ):
            drop_unread_weights(context)  # Or a frozen model would hold its weights twice.
