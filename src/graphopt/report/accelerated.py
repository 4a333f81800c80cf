"""What `accelerate` did."""

from collections.abc import Iterator

from rich.console import RenderableType

from graphopt.live.accelerated import Accelerated
from graphopt.report import text
from graphopt.report.benchmark import describe
from graphopt.report.passes import pass_text
from graphopt.report.verification import verification_text


def accelerated_text(fast: Accelerated) -> Iterator[RenderableType]:
    for report in fast.passes:
        yield from pass_text(report)
    if fast.attempts:
        rows = [
            [" + ".join(a.passes), a.outcome, f"{a.speed_up.ratio:.2f}x" if a.speed_up else ""]
            for a in fast.attempts
        ]
        yield text.table(["Tried", "Outcome", "Over the best before"], rows, left=2)
    if fast.speed_up is not None:
        verdict = describe(fast.speed_up) if fast.passes else "none; the original is the fastest"
        yield text.line(f"Speed-up: {verdict}", "bold")
    yield from (text.warning(caveat.text) for caveat in fast.caveats)
    if fast.verification is None:
        yield text.line("Not verified.")
    else:
        yield from verification_text(fast.verification)
