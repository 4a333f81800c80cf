"""What a model holds and what blocks it, and the outcome of an export."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.console import RenderableType

from graphopt.ir import Signature, TensorRef
from graphopt.ir.types import format_shape
from graphopt.porting.blockers import Blocker
from graphopt.porting.inspection import Inspection
from graphopt.report import text
from graphopt.rewriting.results import PassReport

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
    groups: dict[tuple[str, str, str | None], list[Blocker]] = {}
    for blocker in blockers:
        groups.setdefault((blocker.op, blocker.reason, blocker.remedy), []).append(blocker)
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


def inspection_json(found: Inspection) -> dict[str, Any]:
    return {
        **vars(found),
        "signatures": {name: signature_json(each) for name, each in found.signatures.items()},
        "blockers": [vars(blocker) for blocker in found.blockers],
    }


def signature_json(signature: Signature) -> dict[str, Any]:
    def described(refs: Mapping[str, TensorRef]) -> dict[str, Any]:
        return {key: {"dtype": ref.dtype, "shape": ref.shape} for key, ref in refs.items()}

    return {"inputs": described(signature.inputs), "outputs": described(signature.outputs)}


def applied_text(reports: Sequence[PassReport]) -> Iterator[RenderableType]:
    if names := dict.fromkeys(report.name for report in reports if report.applied_sites):
        yield text.line(f"Applied: {', '.join(names)}.")
