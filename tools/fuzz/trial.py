"""One seed: a model, a sequence of passes, and a verdict."""

import dataclasses
import traceback
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import tensorflow as tf

import graphopt
from graphopt.passes import find_pass
from graphopt.rewriting.registry import Pass
from graphopt.runtimes.runner import summarise
from tools.fuzz.models import Case, run_in_session, run_in_tf2, write_random_model
from tools.fuzz.sequences import draw_passes

_TOLERANCE = 1e-4
_VERIFIED_SHARE = 0.04


@dataclass
class Trial:
    seed: int
    passes: list[str]
    verdict: str = "ok"
    """`ok`, `mismatch` or `crash`; `refused` when a pass rejects the model with a message;
    `invalid` when TensorFlow does not run the original."""
    detail: str = ""
    applied: list[str] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return self.verdict in ("mismatch", "crash")


def run_trial(seed: int, folder: Path, passes: list[Pass]) -> Trial:
    """Leaves `original` and `result` in the folder. A seed's model is the same for any passes."""
    random = np.random.default_rng([seed, 1])
    specs = draw_passes(random, passes)
    trial = Trial(seed, [str(spec) for spec in specs])
    case = write_random_model(np.random.default_rng(seed), folder / "original")
    if any(find_pass(spec.name).changes_signature for spec in specs):
        first = case.calls[0]
        case = dataclasses.replace(case, calls=[first, {"x": -first["x"], "flag": ~first["flag"]}])
    try:
        expected = run_in_session(case, case.path)
    except (tf.errors.OpError, ValueError) as error:
        return dataclasses.replace(trial, verdict="invalid", detail=summarise(error))
    try:
        _judge(trial, case, specs, expected, random)
    except graphopt.VerificationError as error:
        trial.verdict, trial.detail = "mismatch", str(error)
    except graphopt.InputError as error:
        trial.verdict, trial.detail = "refused", str(error)
    except Exception:
        trial.verdict, trial.detail = "crash", traceback.format_exc(limit=-2)[-600:]
    return trial


def _judge(
    trial: Trial,
    case: Case,
    specs: list[graphopt.PassSpec],
    expected: list[np.ndarray],
    random: np.random.Generator,
) -> None:
    output = case.path.with_name("result")
    result = graphopt.rewrite(
        case.path,
        specs,
        output=output,
        verify=random.random() < _VERIFIED_SHARE,
        inputs=case.calls[0],
        shapes={"x": case.calls[0]["x"].shape} if _has_one_shape(case) else None,
        outputs=case.fetches,
    )
    changing = [report for report in result.passes if report.applied_sites]
    trial.applied = sorted({report.name for report in changing})
    runs = {"Session": run_in_session(case, output)}
    if case.kind == "tf2":
        runs["tf.saved_model.load"] = run_in_tf2(case, output)
    is_exact = all(report.fidelity == "exact" for report in changing)
    for loader, actual in runs.items():
        for number, (want, got) in enumerate(zip(expected, actual, strict=True)):
            if flaw := _flaw(want, got, is_exact):
                trial.verdict, trial.detail = "mismatch", f"{loader}, output {number}: {flaw}"
                return


def _has_one_shape(case: Case) -> bool:
    return len({feeds["x"].shape for feeds in case.calls}) == 1


def _flaw(want: np.ndarray, got: np.ndarray, is_exact: bool) -> str | None:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{got.shape} instead of {want.dtype}{want.shape}"
    # The inputs are of order one, so a smaller output is the remainder of a cancellation.
    error = np.abs(got - want).max() / max(np.abs(want).max(), 1)
    limit = _TOLERANCE if is_exact else np.inf
    return None if error < limit else f"differs by {error:.2g} of its scale"
