"""What `view` says on the terminal."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import RenderableType

from graphopt.api.viewing import Pane
from graphopt.report import cost, text
from graphopt.report.diff import diff_verdict
from graphopt.report.porting import verdict_text
from graphopt.structure.comparing import Diff


def view_text(
    url: str, panes: Sequence[Pane], found: Diff | None, explain: bool
) -> Iterator[RenderableType]:
    yield text.line(f"Model Explorer is at {url} until Ctrl-C.", "bold")
    if found is not None:
        yield diff_verdict(found)
    for pane in panes:
        times = [
            f", {kind} {text.duration(seconds)} a call"
            for kind in ("measured", "predicted")
            if (seconds := pane.graph.graph.get(f"{kind}_seconds")) is not None
        ]
        yield text.line(f"{pane.label}: {len(pane.graph):,} nodes{''.join(times)}.")
        yield from map(text.warning, _warnings(pane))
        if pane.inspection is not None:
            yield from verdict_text(pane.inspection, explain)


def view_json(url: str, panes: Sequence[Pane], found: Diff | None) -> dict[str, Any]:
    models = [
        {
            "path": pane.label,
            "nodes": len(pane.graph),
            "blockers": pane.inspection and pane.inspection.blockers,
            "warnings": _warnings(pane),
        }
        for pane in panes
    ]
    return {"url": url, "models": models, "diff": found}


def _warnings(pane: Pane) -> list[str]:
    return [*pane.warnings, *(cost.warnings(pane.estimate) if pane.estimate else ())]
