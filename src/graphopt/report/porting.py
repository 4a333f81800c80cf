"""What a model holds and what blocks it, and the outcome of an export."""

from collections.abc import Iterator

from rich.console import RenderableType

from graphopt.api.exporting import ExportResult
from graphopt.grouping import grouped
from graphopt.ir import Signature
from graphopt.ir.types import format_shape
from graphopt.porting.blockers import Blocker
from graphopt.porting.inspection import Inspection
from graphopt.report import text
from graphopt.report.frontier import quantization_text
from graphopt.report.verification import verification_text

_MAX_PLACES = 3


def inspection_text(found: Inspection, explain: bool) -> Iterator[RenderableType]:
    if found.target is not None:
        yield from verdict_text(found, explain)
    tags = "; ".join(",".join(each) for each in found.tags if each)
    yield text.line(found.format, "bold") + text.line(
        f", {text.size(found.file_bytes)}" + (f", tags {tags}" if tags else "")
    )
    held = f"{found.parameters:,} parameters in {found.variables} variables "
    held = f"{held}({text.size(found.variable_bytes)}), " if found.variables else ""
    yield text.line(
        f"{held}{text.size(found.constant_bytes)} of constants, {found.functions} functions"
    )
    for name, signature in found.signatures.items():
        yield text.line(f"\nSignature {name}" if name else "\nInputs and outputs", "bold")
        yield from signature_text(signature)
    subject = f" in one call of {found.signature}" if found.signature else ""
    yield text.line(f"\n{sum(found.ops.values()):,} ops{subject}", "bold")
    yield text.table(["Op", "Count"], ([op, f"{count:,}"] for op, count in found.ops.items()))


def signature_text(signature: Signature) -> Iterator[RenderableType]:
    for side, refs in (("input ", signature.inputs), ("output", signature.outputs)):
        for key, ref in refs.items():
            yield text.line(f"  {side} {key}: {ref.dtype} {format_shape(ref.shape)}")


def verdict_text(found: Inspection, explain: bool) -> Iterator[RenderableType]:
    if found.works:
        yield text.line(f"Nothing blocks the target {found.target}.", "green")
    else:
        count = sum(blocker.remedy is None for blocker in found.blockers) or len(found.blockers)
        what = f"{count} op(s) block" if count else "The model does not work for"
        yield text.line(f"{what} the target {found.target}.", "bold")
    if found.works and any(blocker.remedy for blocker in found.blockers):
        yield text.line("`graphopt export` removes these by itself:")
    yield from _blockers_text(found.blockers, explain)
    yield text.line(f"{found.next_step}\n" if found.next_step else "")


def _blockers_text(blockers: list[Blocker], explain: bool) -> Iterator[RenderableType]:
    groups = grouped(blockers, lambda blocker: (blocker.op, blocker.reason, blocker.remedy))
    for (op, reason, remedy), group in groups.items():
        advice = f" Removed by --pass {remedy}." if remedy else ""
        yield text.line(f"  {op} ({len(group)}): {reason}.{advice}")
        shown = group if explain else group[:_MAX_PLACES]
        for blocker in (each for each in shown if each.node):
            function = f"function {blocker.function}" if blocker.function else "the main graph"
            layer = f" of layer {blocker.layer}" if blocker.layer else ""
            yield text.line(f"    node {blocker.node}{layer}, in {function}", "dim")
        if len(shown) < len(group):
            yield text.line(f"    and {len(group) - len(shown)} more; --explain lists them", "dim")


def export_text(result: ExportResult) -> Iterator[RenderableType]:
    yield text.line(f"Wrote {result.output}", "bold")
    yield from verification_text(result.verification, result.warnings)
    if names := dict.fromkeys(report.name for report in result.passes if report.applied_sites):
        yield text.line(f"Applied: {', '.join(names)}.")
    yield from quantization_text(result.quantization)
    yield from text.size_change(result.original_bytes, result.file_bytes)
    yield from signature_text(result.signature)
    if result.state is not None:
        yield text.line(f"Wrote the state's first values to {result.state}")
    if result.front is not None:
        yield text.line(f"Wrote {result.front}, which computes the new inputs")
