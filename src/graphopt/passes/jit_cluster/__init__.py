"""Compiles regions of a model with XLA, in stock TensorFlow and without flags."""

import re
from typing import Annotated

from graphopt.analysis import op_kinds
from graphopt.errors import InputError
from graphopt.passes.jit_cluster.compiling import compile_clusters, compile_signatures
from graphopt.passes.jit_cluster.planning import Planner
from graphopt.passes.jit_cluster.selection import OpSet, Selection
from graphopt.rewriting import PassContext, Place, Stake, Try, register_pass
from graphopt.rewriting.options import compile_pattern

WHOLE = "jit-cluster:whole=true"
_AS_PRODUCTS = ["conv-to-matmul", "unroll-depthwise", "simplify:share_bodies=true"]
_XLA_LAYOUT = ["weight-layout:min_size=1000000", "weight-layout:layout=transposed"]
_XLA_FORMS = ["winograd", *_AS_PRODUCTS, *_XLA_LAYOUT, "store-weights"]
# XLA's products are no faster than oneDNN's, so there it gains by what it fuses.
_FUSED = op_kinds.ELEMENTWISE | op_kinds.REDUCTIONS | {op_kinds.DEPTHWISE}
_MERGED = ["merge-products", "weight-layout", "store-weights"]
_TRIES = [
    Try(0.3, needs=_XLA_FORMS, onednn_gain=0.1, also=Stake(0.3, _FUSED, onednn_gain=0.5)),
    Try(0.07, "ops=elementwise", how="for elementwise ops", onednn_gain=0.02),
    Try(0.1, needs=_AS_PRODUCTS, onednn_gain=0.06),
    Try(0.11, "whole=true", needs=_MERGED, how="as a whole", also=Stake(0.6, {"While"})),
    Try(0.05, "ops=no-depthwise", how="but for depthwise layers", onednn_gain=0.015),
    Try(0.04, "ops=elementwise", by_site=True, onednn_gain=0.01),
    Try(0.03, "ops=loops", how="for loops", ops={"While"}),
    Try(0.02, "ops=no-conv", how="but for convolutions"),
    Try(0.005),
    Try(0, "whole=true", alone="XLA on the whole original"),
]


@register_pass("jit-cluster", place=Place("compile", _TRIES, does="compile with XLA"))
def jit_cluster(
    context: PassContext,
    *,
    scope: Annotated[str | None, "only nodes whose name this regular expression finds"] = None,
    ops: Annotated[OpSet, "which ops may be compiled"] = "all",
    min_size: Annotated[int, "the fewest ops, beyond reshapes and shape arithmetic"] = 2,
    keep_fusions: Annotated[
        bool, "leave a bias and activation with the uncompiled op that TensorFlow fuses them into"
    ] = True,
    keys: Annotated[str | None, "only the clusters with these keys, joined by +"] = None,
    whole: Annotated[bool, "compile each signature in one piece, where that is safe"] = False,
) -> None:
    """Compile clusters of ops, whole loops included, with XLA. It goes around what XLA cannot
    compile, or would compile again when the data changes."""
    if min_size < 1:
        raise InputError(f"min_size={min_size} is not valid. Give 1 or more.")
    wanted = None if keys is None else frozenset(re.findall(r"\w+", keys))
    selection = Selection(compile_pattern("scope", scope), ops, min_size, keep_fusions, wanted)
    if whole:
        if selection != Selection():
            raise InputError("whole=true compiles everything. Give it no other option.")
        if compile_signatures(context):
            return
    while True:
        planner = Planner(context, selection)
        clusters = planner.clusters()
        compile_clusters(context, clusters)
        # With the clusters gone, scraps that lay on either side of one may join up.
        if not clusters or not planner.has_scraps:
            break
    if scope and not planner.found_scope and not context.report.applied_sites:
        context.note(f"No node's name matches scope={scope}.")
