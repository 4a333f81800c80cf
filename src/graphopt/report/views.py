"""How each kind of result looks: on the terminal, in a notebook and through `print`."""

import io
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rich.console import Console, RenderableType

from graphopt.api.exporting import ExportResult
from graphopt.api.optimizing import OptimizeResult
from graphopt.api.rewriting import RewriteResult
from graphopt.cost import Estimate
from graphopt.display import Displayed
from graphopt.live.accelerated import Accelerated
from graphopt.measure.timing.bench import Benchmark
from graphopt.measure.timing.profiling import Profile
from graphopt.measure.verification.results import Verification
from graphopt.report.advice import advice_text
from graphopt.report.benchmark import benchmark_text
from graphopt.report.cost import estimate_text, forecast_text
from graphopt.report.diff import diff_text
from graphopt.report.optimization import accelerated_text, optimization_text
from graphopt.report.passes import pass_text
from graphopt.report.porting import export_text
from graphopt.report.profile import next_steps_text, profile_text
from graphopt.report.sweep import sweep_text
from graphopt.report.verification import verification_text
from graphopt.search.advice.results import Advice
from graphopt.search.sweeping import Sweep
from graphopt.structure.comparing import Diff

_WIDTH = 110
_FRAME = '<pre style="white-space:pre;overflow-x:auto;line-height:1.3">{code}</pre>'


def _rewrite_text(result: RewriteResult) -> Iterator[RenderableType]:
    yield from verification_text(result.verification, result.warnings)
    for report in result.passes:
        yield from pass_text(report)


_VIEWS: dict[type, Callable[[Any], Iterable[RenderableType]]] = {
    Accelerated: accelerated_text,
    Advice: advice_text,
    Benchmark: benchmark_text,
    Diff: diff_text,
    Estimate: lambda estimate: [*estimate_text(estimate), *forecast_text(estimate, "MODEL")],
    ExportResult: export_text,
    Profile: lambda profile: [*profile_text(profile), *next_steps_text(profile, "MODEL")],
    OptimizeResult: optimization_text,
    RewriteResult: _rewrite_text,
    Sweep: sweep_text,
    Verification: verification_text,
}


def view_of(result: object) -> Iterable[RenderableType]:
    return next(_VIEWS[kind] for kind in type(result).__mro__ if kind in _VIEWS)(result)


def as_html(result: object) -> str:
    return _printed(result).export_html(inline_styles=True, code_format=_FRAME)


def as_text(result: object) -> str:
    return _printed(result).export_text().rstrip()


def _printed(result: object) -> Console:
    console = Console(file=io.StringIO(), width=_WIDTH, record=True, force_jupyter=False)
    for part in view_of(result):
        console.print(part)
    return console


Displayed.views.update(text=as_text, html=as_html)
