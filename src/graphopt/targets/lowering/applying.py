"""Runs a target's lowering rules."""

import dataclasses
import functools
from collections.abc import Callable, Sequence, Set
from typing import Any

from graphopt.ir import Node
from graphopt.passes.precision.widening import widen
from graphopt.rewriting import PassContext, Rewriter, apply_rules
from graphopt.rewriting.patterns import Replacement, Rule
from graphopt.targets.lowering import (
    arithmetic,
    images,
    quantising,
    resizing,
    sampling,
    suppression,
    windows,
)


def lower(
    context: PassContext, rules: Sequence[Rule], where: Callable[[Node], bool] = lambda _: True
) -> None:
    if apply_rules(context, [_restricted(rule, where) for rule in rules]):
        context.caveat(
            "skipped-checks",
            "Ops that are spelled out for a converter no longer reject a bad index or label.",
        )


def widen_halves(context: PassContext, halves: Set[str]) -> None:
    edits = context.program.edits.count
    widen(context, halves)
    if context.program.edits.count != edits:
        context.note(f"It computes in float32 where the model has {' or '.join(sorted(halves))}.")


def _restricted(rule: Rule, applies: Callable[[Node], bool]) -> Rule:
    """The rule for some roots only, and never for a node of its own: it may use the op it mends."""
    written: set[Node] = set()

    @functools.wraps(rule.build)
    def build(rw: Rewriter, **parts: Any) -> Replacement:
        is_complex = any("complex" in (value.dtype or "") for value in rw.root.inputs)
        if rw.root in written or is_complex or not applies(rw.root):
            return None
        outputs = rule.build(rw, **parts)
        written.update(rw.added)
        if outputs is not None and "_output_shapes" not in rw.root.attrs:
            # The replacement inherits them. Converters could not infer as much from the new ops.
            rw.root.set_attr("_output_shapes", list(map(rw.shape, rw.root.outputs)), "list(shape)")
        return outputs

    return dataclasses.replace(rule, build=build)


COMMON_RULES = [
    arithmetic.keep_integers_unrounded,
    arithmetic.log1p_through_log,
    arithmetic.expm1_through_exp,
    arithmetic.cross_entropy_through_logs,
    images.crop_by_gathering,
    suppression.refuse_soft_suppression,
    quantising.fake_quantise_in_floats,
    quantising.quantise_and_dequantise_in_floats,
    resizing.resize_by_area,
    resizing.resize_by_cubics,
    resizing.resize_as_floats,
    sampling.sample_by_gathering,
    windows.pool_channels_by_reshaping,
]
"""For the ops that every converter gets wrong."""
