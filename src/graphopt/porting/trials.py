"""Finds out whether a model converts by converting it, and what to do if it does not."""

import contextlib
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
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
from graphopt.scratch import Folder
from graphopt.targets import Target, find_target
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
    with Folder() as scratch:
        (folder := Path(scratch, "trial")).mkdir()
        path = folder / f"model{target.suffix}"
        try:
            if not _is_installed(target):
                convert(model, target, path, request)
                return None
            conversion = Conversion(model, target, path, request)
            conversion.file()
            if original is not None:
                with contextlib.suppress(InputError):
                    conversion.verified(original, [], None)
        except CheckError as error:
            return error
    return None


def _working_seam(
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


@dataclass
class Refusal:
    """Each step that it names has been tried."""

    model: Model
    target: Target
    request: Request
    failure: CheckError

    def __str__(self) -> str:
        return f"{self.failure} {self.next_step}".rstrip()

    @cached_property
    def seam(self) -> Seam | None:
        return _working_seam(self.model, self.target, self.request, self.failure)

    @property
    def next_step(self) -> str:
        if isinstance(self.failure, VerificationError):
            return self.failure.verification.next_step or ""
        program, request = self.model.program, self.request
        demanded = rankless(program, select_signature(program, request.signature), request)
        unknown = ", ".join(key for key, shape in demanded.items() if shape is None)
        if unknown and not isinstance(self.failure, BlockedError):
            return f"The rank is not known for: {unknown}. Give --inputs FILE.npz or --shape."
        return " ".join(self._ways_out())

    def _ways_out(self) -> Iterator[str]:
        seam, option = self.seam, self.target.last_resort
        if seam is not None:
            kept = "The part before that" if seam.loses_layers else "The rest"
            yield f"{kept} converts with --pass {shlex.quote(str(seam.spec))}."
        if seam is not None and seam.inputs:
            yield "--front FOLDER makes that cut, and writes the front as a SavedModel."
        if option and self._converts(self.target.configured({option: True})):
            yield f"The last resort is --{option.replace('_', '-')}."
        blockers = self.failure.blockers if isinstance(self.failure, RefusedError) else []
        if seam is not None or not all(registered_op(blocker.op) for blocker in blockers):
            return
        if not self.target.runs_in_tensorflow and self._converts(find_target("graphdef", "export")):
            yield "`--to graphdef` freezes the model for TensorFlow's own runtime."
        else:
            yield "It has to stay in TensorFlow, where `graphopt optimize` can still speed it up."

    def _converts(self, target: Target) -> bool:
        return failure_of(self.model, target, self.request) is None


def _is_installed(target: Target) -> bool:
    try:
        target.check_installed()
    except InputError:
        return False
    return True
