"""`graphopt rewrite`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import graphopt
from graphopt.cli import common


@click.command()
@click.argument("model", type=common.PATH)
@common.pass_option("A pass to apply; repeat it for more. See `graphopt passes`.")
@common.file_option(
    "--recipe", "Apply the passes that `graphopt optimize` chose, before any --pass."
)
@common.writing
@common.checking
@click.option("--bench", is_flag=True, help="Time the result against the original.")
@click.option("--explain", is_flag=True, help="List each applied and declined site.")
@common.html_option
@common.handled
@common.calling
def rewrite(
    ui: common.Terminal,
    call: common.CallOptions,
    model: Path,
    passes: list[str],
    recipe: Path | None,
    output: Path | None,
    bench: bool,
    explain: bool,
    html: Path | None,
    **how: Any,
) -> int:
    """Apply passes to MODEL, verify the result, and write it."""
    from graphopt.report import text
    from graphopt.report.benchmark import benchmark_text
    from graphopt.report.passes import pass_text
    from graphopt.report.verification import verification_text

    output = output or common.beside(model)
    common.check_page(html, [model, output])
    verification: graphopt.Verification | None
    sizes: tuple[int | None, int | None]
    try:
        result = graphopt.rewrite(
            model, common.with_recipe(recipe, passes), output=output, **how, **call
        )
    except graphopt.VerificationError as error:
        reports, verification, warnings = error.passes, error.verification, []
        is_written, caveats, sizes = False, [], (None, None)
    else:
        reports, warnings, is_written = result.passes, result.warnings, True
        verification, caveats = result.verification, result.caveats
        sizes = result.original_bytes, result.file_bytes
    for report in reports:
        ui.show(pass_text(report, explain))
    ui.show(verification_text(verification, warnings))
    ui.show(text.written(output, *sizes) if is_written else [text.line("Nothing was written.")])
    if bench and any(report.bridge for report in reports):
        bench = False
        ui.show([text.warning("The result is called in another way, so it was not timed.")])
    timing = graphopt.bench(model, output, **call) if bench and is_written else None
    ui.show(benchmark_text(timing) if timing else ())
    if html is not None:
        written = [output] if is_written else []
        _write_page(html, [model, *written], reports, verification, warnings, call)
    outcome: dict[str, Any] = {
        "passes": reports,
        "warnings": warnings,
        "caveats": caveats,
        "bench": timing,
    }
    outcome |= {"original_bytes": sizes[0], "file_bytes": sizes[1]}
    written_to = output if is_written else None
    ui.emit({"ok": is_written, "output": written_to, "verification": verification, **outcome})
    return 0 if is_written else common.CHECK_FAILED


def _write_page(
    page: Path,
    models: list[Path],
    reports: list[graphopt.PassReport],
    verification: graphopt.Verification | None,
    warnings: list[str],
    call: common.CallOptions,
) -> None:
    """`models` has the original, and the result if it was written."""
    from graphopt.formats.atomic import write_text
    from graphopt.report.html import rewrite_page

    if verification is None:
        lead = "The result was not verified."
    elif verification.ok:
        lead = "The result passed verification."
    else:
        lead = "The result failed verification, and was not written."
    lead = " ".join([lead, *warnings])
    try:
        estimates = [(str(path), graphopt.estimate(path, **call)) for path in models]
    except graphopt.InputError as error:
        estimates, lead = [], f"{lead} There is no cost estimate: {error}"
    write_text(page, rewrite_page(str(models[0]), lead, reports, estimates))
