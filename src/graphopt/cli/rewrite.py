"""`graphopt rewrite`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import graphopt
from graphopt.cli import common
from graphopt.cli.suggesting import graphopt_command, shell_line, version_read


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
@common.running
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
        is_written, caveats, sizes, on = False, [], (None, None), verification.on
    else:
        reports, warnings, is_written = result.passes, result.warnings, True
        verification, caveats, on = result.verification, result.caveats, result.on
        model = version_read(model, result.model)
        sizes = result.original_bytes, result.file_bytes
    sites = sum(report.applied for report in reports)
    change = f"{sites} site(s) rewritten" if sites else "no pass changed the model"
    verdict = f"Wrote {output}: {change}." if is_written else "Nothing was written."
    ui.show([text.line(verdict, "bold")])
    for report in reports:
        ui.show(pass_text(report, explain))
    ui.show([*text.size_change(*sizes), *verification_text(verification, warnings)])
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
    outcome |= {"original_bytes": sizes[0], "file_bytes": sizes[1], "on": on}
    written_to = output if is_written else None
    ui.emit({"ok": is_written, "output": written_to, "verification": verification, **outcome})
    if is_written and any(report.bridge for report in reports):
        ui.suggest(shell_line("graphopt", "inspect", output))
    elif is_written and (timing or not sites):
        ui.suggest(graphopt_command("optimize", model))
    elif is_written:
        ui.suggest(graphopt_command("bench" if verification else "verify", model, output))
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
        lead = f"The result passed verification on the {verification.on.upper()}."
    else:
        lead = "The result failed verification, and was not written."
    lead = " ".join([lead, *warnings])
    try:
        estimates = [(str(path), graphopt.estimate(path, **call)) for path in models]
    except graphopt.InputError as error:
        estimates, lead = [], f"{lead} There is no cost estimate: {error}"
    write_text(page, rewrite_page(str(models[0]), lead, reports, estimates))
