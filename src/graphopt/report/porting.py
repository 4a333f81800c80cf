"""What a model holds and what blocks it, and the outcome of an export."""

from collections.abc import Iterator

from rich.console import RenderableType

from graphopt.api.porting import ExportResult
from graphopt.grouping import grouped
from graphopt.ir import Signature
from graphopt.ir.types import format_shape
from graphopt.porting.blockers import Blocker
from graphopt.porting.inspection import Inspection
from graphopt.report import text
from graphopt.report.verification import verification_text

_MAX_PLACES = 3


def inspection_text(found: Inspection, explain: bool) -> Iterator[RenderableType]:
    tags = "; ".join(",".join(each) for each in found.tags if each)
    yield text.line(found.format, "bold") + text.line(
        f", {text.size(found.file_bytes)}" + (f", tags {tags}" if tags else "")
    )
    yield text.line(
        f"{found.parameters:,} parameters in {found.variables} variables "
        f"({text.size(found.variable_bytes)}), {text.size(found.constant_bytes)} of constants, "
        f"{found.functions} functions"
    )
    for name, signature in found.signatures.items():
        yield text.line(f"\nSignature {name}" if name else "\nPlaceholders and fetches", "bold")
        yield from signature_text(signature)
    subject = f" in one call of {found.signature}" if found.signature else ""
    yield text.line(f"\n{sum(found.ops.values()):,} ops{subject}", "bold")
    yield text.table(["Op", "Count"], ([op, f"{count:,}"] for op, count in found.ops.items()))
    if found.target is not None:
        yield from _blockers_text(found.target, found.blockers, explain)


def signature_text(signature: Signature) -> Iterator[RenderableType]:
    for side, refs in (("input ", signature.inputs), ("output", signature.outputs)):
        for key, ref in refs.items():
            yield text.line(f"  {side} {key}: {ref.dtype} {format_shape(ref.shape)}")


def _blockers_text(target: str, blockers: list[Blocker], explain: bool) -> Iterator[RenderableType]:
    if not blockers:
        yield text.line(f"\nNothing blocks the target {target}.", "green")
        return
    yield text.line(f"\n{len(blockers)} op(s) block the target {target}", "bold")
    groups = grouped(blockers, lambda blocker: (blocker.op, blocker.reason, blocker.remedy))
    for (op, reason, remedy), group in groups.items():
        advice = f" Removed by --pass {remedy}." if remedy else ""
        yield text.line(f"  {op} ({len(group)}): {reason}.{advice}")
        shown = group if explain else group[:_MAX_PLACES]
        for blocker in shown:
            function = f"function {blocker.function}" if blocker.function else "the main graph"
            place = f"layer {blocker.layer}" if blocker.layer else f"node {blocker.node}"
            yield text.line(f"    {place}, in {function}", "dim")
        if len(shown) < len(group):
            yield text.line(f"    and {len(group) - len(shown)} more; --explain lists them", "dim")


def export_text(result: ExportResult) -> Iterator[RenderableType]:
    if names := dict.fromkeys(report.name for report in result.passes if report.applied_sites):
        yield text.line(f"Applied: {', '.join(names)}.")
    yield from verification_text(result.verification, result.warnings)
    yield text.line(f"Wrote {result.output}")
    yield from signature_text(result.signature)
