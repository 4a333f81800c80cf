"""The difference between two models."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from graphopt.cost.scopes import TOP_LEVEL
from graphopt.report import text
from graphopt.structure.comparing import Diff
from graphopt.structure.matching import NodeChange

TOP = 25
_LISTED_CHANGES = 6
_ABSENT = "absent"


def diff_verdict(found: Diff) -> RenderableType:
    if found.same:
        return text.line("The models are the same in signatures, ops and weights.", "green")
    counts = {
        "signature(s)": len({change.signature for change in found.signatures}),
        "layer(s)": len(found.layers),
        "weight(s)": len(found.weights),
        # A changed layer is usually in every signature.
        "other graph(s)": 0 if found.layers else len(found.other_graphs),
        "asset(s)": len(found.assets),
    }
    parts = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    return text.line(f"The models differ in {parts}.", "bold")


def diff_text(found: Diff, top: int = TOP) -> Iterator[RenderableType]:
    yield diff_verdict(found)
    if found.same:
        return
    signatures = [
        [each.signature, each.part, each.before or _ABSENT, each.after or _ABSENT]
        for each in found.signatures
    ]
    ops = [[c.op, f"{c.before:,}", f"{c.after:,}", f"{c.after - c.before:+,}"] for c in found.ops]
    weights = [
        [
            each.name,
            each.before or _ABSENT,
            each.after or _ABSENT,
            "" if each.max_difference is None else f"{each.max_difference:.3g}",
        ]
        for each in found.weights
    ]
    layers = [[each.layer or TOP_LEVEL, _summary(each.nodes)] for each in found.layers]
    sections = {
        "signatures": (["Signature", "Tensor", "Before", "After"], signatures, 4),
        "op counts": (["Op", "Before", "After", "Change"], ops, 1),
        "weights": (["Weight", "Before", "After", "Largest difference"], weights, 3),
        "layers": (["Layer", "Change"], layers, 2),
    }
    if unchanged := [name for name, (_, rows, _) in sections.items() if not rows]:
        yield text.line(f"Unchanged: {', '.join(unchanged)}.")
    for headings, rows, left in sections.values():
        if rows:
            yield from (text.line(""), text.table(headings, rows[:top], left))
        if len(rows) > top:
            yield text.line(f"and {len(rows) - top:,} more; --top {len(rows)} lists them", "dim")
    yield text.line("")
    if found.other_graphs:
        yield text.line(f"Other graphs that differ: {', '.join(found.other_graphs)}.")
    if found.assets:
        yield text.line(f"Assets that differ: {', '.join(found.assets)}.")


def _summary(changes: Sequence[NodeChange]) -> str:
    signs = {"changed": "", "added": "+", "removed": "-"}
    counts = Counter(
        signs[change.kind] + change.op + (f" ({'; '.join(change.details)})" * bool(change.details))
        for change in sorted(changes, key=lambda change: list(signs).index(change.kind))
    )
    parts = [what if count == 1 else f"{what} x{count}" for what, count in counts.items()]
    rest = sum(list(counts.values())[_LISTED_CHANGES:])
    return ", ".join(parts[:_LISTED_CHANGES]) + (f", and {rest} more" if rest else "")
