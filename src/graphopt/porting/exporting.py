"""Converts a model, runs the result in its runtime, and tries again more plainly if need be."""

import dataclasses
import shutil
from collections.abc import Iterator
from pathlib import Path

from graphopt.errors import RunError
from graphopt.formats.model import Model
from graphopt.ir import Signature, types
from graphopt.measure.converted import outline_of
from graphopt.measure.request import Request
from graphopt.measure.subject import Subject, subject_of
from graphopt.measure.verification.evidence import verify_rewrite
from graphopt.measure.verification.results import Verification, VerificationError
from graphopt.porting.converting import BlockedError, companion, convert
from graphopt.porting.frozen import signature_of
from graphopt.porting.job import ConversionError
from graphopt.porting.preparing import Prepared
from graphopt.rewriting.results import Caveat

_UNTUNED = "The result did not work with the passes for speed, so it has only those that it needs."


def pinned_shapes(failure: Exception | str) -> Caveat:
    cause = failure.verification.failures[0] if isinstance(failure, VerificationError) else failure
    return Caveat(
        "pinned-shapes",
        "The result did not work with dynamic shapes, so it has those of the inputs. "
        f"{str(cause).rstrip('.')}.",
    )


def export_checked(
    original: Subject, target: str, path: Path, request: Request, tolerance: float | None
) -> tuple[Prepared, Verification]:
    """Raises the first attempt's ConversionError or VerificationError if none works."""
    failures: list[ConversionError | VerificationError] = []
    for pinned, tuned in _attempts(original.signature(request.signature), target, request):
        try:
            prepared = convert(
                original.model, target, path, request, pinned=pinned, tuned=tuned, checked=True
            )
            verification = _verified(original, prepared, target, path, request, tolerance)
        except BlockedError:
            raise
        except (ConversionError, VerificationError) as error:
            failures.append(error)
            shutil.rmtree(path, ignore_errors=True)
            for file in (path, companion(path)):
                file.unlink(missing_ok=True)
        else:
            if failures and not tuned:
                prepared.notes.append(_UNTUNED)
            if pinned and target != "aot":
                prepared.caveats.append(pinned_shapes(failures[0]))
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
    request = dataclasses.replace(
        request, signature=original.signature(request.signature).name or None
    )
    result = _subject(prepared.model, target, path, request)
    return verify_rewrite(original, result, prepared.passes, request, tolerance, prepared.caveats)


def _subject(serving: Model, target: str, path: Path, request: Request) -> Subject:
    if target == "graphdef":
        return Subject(path, path.name, serving)
    if target == "aot":
        return Subject(
            path, path.name, outline_of(signature_of(serving.program), path), runtime="aot"
        )
    try:
        with subject_of(path, request) as subject:
            return subject
    except RunError as error:
        raise ConversionError(
            f"The converted file does not load. {error.__cause__}. If the model computes in half "
            "precision, run `graphopt rewrite --pass precision:dtype=float32` first."
        ) from error
