"""Converts a model, runs the result in its runtime, and tries again more plainly if need be."""

import dataclasses
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from graphopt.errors import InputError
from graphopt.formats.model import Model
from graphopt.ir import Signature, types
from graphopt.measure.converted import outline_of
from graphopt.measure.request import Request
from graphopt.measure.samples import checked_feeds
from graphopt.measure.subject import Subject, subject_of
from graphopt.measure.verification import Verification, VerificationError
from graphopt.measure.verify import verify_subjects
from graphopt.porting.converting import BlockedError, companion, convert
from graphopt.porting.job import ConversionError
from graphopt.porting.preparing import Prepared
from graphopt.porting.serving import signature_of

_UNTUNED = "The result did not work with the passes for speed, so it has only those that it needs."
_PINNED = "The result did not work with dynamic shapes, so it has those of the inputs."


def export_checked(
    original: Subject, target: str, path: Path, request: Request, tolerance: float | None
) -> tuple[Prepared, Verification]:
    """Raises the first attempt's ConversionError or VerificationError if none works."""
    failures: list[ConversionError | VerificationError] = []
    for pinned, tuned in _attempts(original.signature(request.signature), target, request):
        try:
            prepared = convert(original.model, target, path, request, pinned=pinned, tuned=tuned)
            verification = _verified(original, prepared, target, path, request, tolerance)
        except BlockedError:
            raise
        except (ConversionError, VerificationError) as error:
            failures.append(error)
            shutil.rmtree(path, ignore_errors=True)
            for file in (path, companion(path)):
                file.unlink(missing_ok=True)
        else:
            if failures:
                prepared.notes += [_UNTUNED] * (not tuned) + [_PINNED] * (
                    pinned and target != "aot"
                )
            return prepared, verification
    raise failures[0]


def _attempts(signature: Signature, target: str, request: Request) -> Iterator[tuple[bool, bool]]:
    """Whether to pin the shapes, and whether to apply the passes for speed."""
    if target != "aot":
        yield from ((False, True), (False, False))
    is_dynamic = any(types.element_count(ref.shape) is None for ref in signature.inputs.values())
    if target == "aot" or (target != "graphdef" and is_dynamic and request.inputs is not None):
        yield from ((True, True), (True, False))


def _verified(
    original: Subject,
    prepared: Prepared,
    target: str,
    path: Path,
    request: Request,
    tolerance: float | None,
) -> Verification:
    signature = signature_of(prepared.model.program)
    request = dataclasses.replace(
        request, signature=original.signature(request.signature).name or None
    )
    result = _subject(prepared.model, target, path, request)
    verification = verify_subjects(original, result, request, tolerance)
    if verification.ok and (doubled := _doubled(signature, request)) is not None:
        try:
            again = verify_subjects(original, result, doubled, tolerance)
        except InputError:
            pass  # The original does not take that batch either.
        else:
            verification.comparisons += again.comparisons
            verification.problems += again.problems
    if not verification.ok:
        raise VerificationError(verification, prepared.passes)
    return verification


def _subject(serving: Model, target: str, path: Path, request: Request) -> Subject:
    if target == "graphdef":
        return Subject(path, path.name, serving)
    if target == "aot":
        return Subject(
            path, path.name, outline_of(signature_of(serving.program), path), runtime="aot"
        )
    with subject_of(path, request) as subject:
        return subject


def _doubled(signature: Signature, request: Request) -> Request | None:
    """A converter may bake in a batch of one, which the user's single row would not show."""
    feeds = checked_feeds(signature, request.inputs or {})
    free = [key for key in feeds if (signature.inputs[key].shape or (1,))[0] is None]
    if not free or any(len(feeds[key]) != 1 for key in free):
        return None
    doubled = {key: np.concatenate([feeds[key]] * 2) for key in free}
    return dataclasses.replace(request, inputs=feeds | doubled)
