"""Finds out whether a model converts by converting it, and what to do if it does not."""

import contextlib
import shlex
import tempfile
from dataclasses import replace
from pathlib import Path

from graphopt.analysis.entry_points import select_signature
from graphopt.errors import CheckError, InputError
from graphopt.formats.model import Model
from graphopt.measure.request import Request
from graphopt.measure.subject import Subject, stored
from graphopt.measure.verification.results import VerificationError
from graphopt.measure.verification.surgery import feeds_behind
from graphopt.pipelines.catalogue import find_pass
from graphopt.porting.blockers import Blocker
from graphopt.porting.conversion import Conversion
from graphopt.porting.converting import BlockedError, RefusedError, convert, rankless
from graphopt.porting.seams import Seam, find_seam
from graphopt.rewriting.context import Settings
from graphopt.rewriting.pipeline import run_pass
from graphopt.targets import Target
from graphopt.targets.obstacles import lost_reference
from graphopt.tfapi.registries import registered_op

_MAX_SEAMS = 3
REPAIRED = (
    "The graph does not load, since freezing has left the updates of its training branch. "
    "The result is that of `--pass drop-training`, and is compared with that."
)


def repaired(model: Model, request: Request) -> Model:
    """The model itself, unless it was frozen with its training branches."""
    if not any(map(lost_reference, model.program.main)):
        return model
    copy = model.copy()
    run_pass(copy.program, find_pass("drop-training"), {}, Settings(request.signature))
    return copy


def failure_of(
    model: Model, target: Target, request: Request, original: Subject | None = None
) -> CheckError | None:
    """The file is loaded if its runtime is installed, and compared with an `original` that runs."""
    with tempfile.TemporaryDirectory(prefix="graphopt-") as scratch:
        (folder := Path(scratch, "trial")).mkdir()
        path = folder / f"model{target.suffix}"
        try:
            if not _is_installed(target):
                convert(model, target, path, request)
                return None
            conversion = Conversion(model, target, path, request)
            conversion.passing(lambda subject: subject)
            if original is not None:
                with contextlib.suppress(InputError):
                    conversion.verified(original, [], None)
        except CheckError as error:
            return error
    return None


def working_seam(
    model: Model, target: Target, request: Request, failure: CheckError
) -> Seam | None:
    """A cut after which the model does convert, and agree."""
    signature, blockers = select_signature(model.program, request.signature), list[Blocker]()
    later: CheckError | None = failure
    for _ in range(_MAX_SEAMS):
        if not isinstance(later, RefusedError) or set(later.blockers) <= set(blockers):
            return None
        blockers += later.blockers
        if (seam := find_seam(model.program, signature, blockers)) is None:
            return None
        request.progress(f"Trying {seam.spec}")
        part, settings = model.copy(), Settings(request.signature)
        try:
            bridge = run_pass(part.program, find_pass("cut"), seam.spec.options, settings).bridge
        except InputError:
            return None
        own = replace(request, inputs=None, shapes={})
        with contextlib.suppress(InputError):
            own = replace(own, inputs=feeds_behind(model, bridge, request) if bridge else None)
        with stored(part) as original:
            later = failure_of(part, target, own, original)
        if later is None:
            return seam
    return None


def next_step(model: Model, target: Target, request: Request, failure: CheckError) -> str:
    if isinstance(failure, VerificationError):
        return failure.verification.next_step or ""
    signature = select_signature(model.program, request.signature)
    unknown = [
        k for k, shape in rankless(model.program, signature, request).items() if shape is None
    ]
    if unknown and not isinstance(failure, BlockedError):
        return (
            f"The rank is not known for: {', '.join(unknown)}. Give --inputs FILE.npz or --shape."
        )
    blockers = failure.blockers if isinstance(failure, RefusedError) else []
    seam, steps = working_seam(model, target, request, failure), []
    if seam is not None:
        kept = "The part before that" if seam.loses_layers else "The rest"
        steps.append(f"{kept} converts with --pass {shlex.quote(str(seam.spec))}.")
    if seam is not None and seam.inputs:
        steps.append("--front FOLDER makes that cut, and writes the front as a SavedModel.")
    if target.last_resort:
        lenient = target.configured({target.last_resort: True})
        if failure_of(model, lenient, request) is None:
            steps.append(f"The last resort is --{target.last_resort.replace('_', '-')}.")
    if (
        seam is None
        and not target.runs_in_tensorflow
        and all(registered_op(b.op) for b in blockers)
    ):
        steps.append("`--to graphdef` freezes the model for TensorFlow's own runtime.")
    return " ".join(steps)


def _is_installed(target: Target) -> bool:
    try:
        target.check_installed()
    except InputError:
        return False
    return True
