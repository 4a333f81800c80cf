"""Compiles regions of a model with XLA, in stock TensorFlow and without flags."""

from typing import Annotated

from graphopt.errors import InputError
from graphopt.ir import Program
from graphopt.passes.jit_cluster.compiling import compile_clusters, compile_signatures
from graphopt.passes.jit_cluster.planning import Cluster, Planner
from graphopt.passes.jit_cluster.selection import OpSet, Selection
from graphopt.rewriting import PassContext, register_pass
from graphopt.rewriting.context import Settings
from graphopt.rewriting.results import PassReport

__all__ = ["Cluster", "candidate_clusters"]


@register_pass("jit-cluster")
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
    selection = Selection.of(scope, ops, min_size, keep_fusions, keys)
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
        context.refresh()
    if scope and not planner.found_scope and not context.report.applied_sites:
        context.note(f"No node's name matches scope={scope}.")


def candidate_clusters(
    program: Program,
    *,
    signature: str | None = None,
    scope: str | None = None,
    ops: OpSet = "all",
    min_size: int = 2,
    keep_fusions: bool = True,
) -> list[Cluster]:
    """The clusters that the pass would compile for the signature. The program stays as it is."""
    report = PassReport("jit-cluster", {}, "exact", "trainable")
    context = PassContext(program, Settings(signature), report)
    selection = Selection.of(scope, ops, min_size, keep_fusions, None)
    return [cluster for cluster in Planner(context, selection).clusters() if cluster.calls]
