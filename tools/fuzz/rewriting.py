"""graphopt's part in a trial."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import tensorflow as tf

import graphopt
from graphopt.measure.request import Request
from graphopt.porting.converting import convert
from graphopt.targets import find_target
from graphopt.workers.worker import Worker
from tools.fuzz.focus import TENSORFLOW
from tools.fuzz.models import Case


@dataclass
class Rewritten:
    path: Path
    verdict: str = "ok"
    detail: str = ""
    applied: list[str] = field(default_factory=list)
    is_exact: bool = True
    trains: bool = True


def rewrite(case: Case, specs: list[graphopt.PassSpec], verify: bool) -> Rewritten:
    outcome = Rewritten(case.path.with_name("result"))
    try:
        _apply(case, specs, verify, outcome)
    except graphopt.VerificationError as error:
        outcome.verdict, outcome.detail = "mismatch", f"graphopt's verification: {error}"
    except (graphopt.InputError, graphopt.CheckError) as error:
        outcome.verdict, outcome.detail = "refused", str(error)
    return outcome


def _with_timed_shape(specs: list[graphopt.PassSpec], shape: tuple) -> list[graphopt.PassSpec]:
    """The branch gets the example's shape, and the two passes behind it only that arm."""
    specs = list(specs)
    for index, spec in enumerate(specs):
        if spec.name == "branch-on-shape":
            specs[index] = graphopt.PassSpec(spec.name, {"x": ",".join(map(str, shape))})
        elif "branch-on-shape" in [earlier.name for earlier in specs[:index][-2:]]:
            specs[index] = graphopt.PassSpec(spec.name, {**spec.options, "timed_only": True})
    return specs


def _apply(case: Case, specs: list[graphopt.PassSpec], verify: bool, outcome: Rewritten) -> None:
    example = case.calls[0].feeds
    has_one_shape = len({call.feeds["x"].shape for call in case.calls}) == 1
    result = graphopt.rewrite(
        case.path,
        _with_timed_shape(specs, example["x"].shape),
        output=outcome.path,
        verify=verify,
        inputs=example,
        shapes={"x": example["x"].shape} if has_one_shape else None,
        outputs=case.fetches,
    )
    changing = [report for report in result.passes if report.applied_sites]
    kinds = {caveat.kind for report in changing for caveat in getattr(report, "caveats", ())}
    outcome.applied = sorted({report.name for report in changing})
    outcome.is_exact = all(report.fidelity == "exact" for report in changing)
    outcome.trains = "no-gradient" not in kinds and all(r.use == "trainable" for r in changing)
    if case.target != TENSORFLOW:
        source, outcome.path = outcome.path, outcome.path.with_suffix(f".{case.target}")
        if not _converter().is_alive:
            _converter.cache_clear()
        model = graphopt.load(source, outputs=case.fetches)
        convert(
            model, find_target(case.target, "export"), outcome.path, Request(), worker=_converter()
        )


@cache
def _converter() -> Worker:
    """`export` starts one for each model, which costs as much as ten trials."""
    return Worker()


def export_checked(case: Case) -> tuple[Rewritten, list[str]]:
    """What a user gets from `export` with its own check, and the calls whose shape that takes."""
    source = case.path.with_name("result")
    outcome = Rewritten(case.path.with_name(f"checked.{case.target}"))
    try:
        exported = graphopt.export(
            source, case.target, outcome.path, inputs=case.calls[0].feeds, outputs=case.fetches
        )
    except graphopt.CheckError as error:
        outcome.verdict, outcome.detail = "refused", str(error)
        return outcome, []
    shape = tf.TensorShape(exported.signature.inputs["x"].shape)
    return outcome, [c.name for c in case.calls if shape.is_compatible_with(c.feeds["x"].shape)]
