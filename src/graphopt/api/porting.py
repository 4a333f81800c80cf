"""Looking at a model, and taking it to another runtime."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Unpack

from graphopt.analysis.entry_points import select_signature
from graphopt.errors import InputError
from graphopt.formats import atomic
from graphopt.formats.model import Model
from graphopt.ir import Signature
from graphopt.measure import hosts
from graphopt.measure.request import CallOptions, Request
from graphopt.measure.subject import ModelSource, Subject, model_of, stored
from graphopt.measure.verification.results import Verification
from graphopt.porting import converting, support
from graphopt.porting.aot import HEADER
from graphopt.porting.exporting import export_checked
from graphopt.porting.frozen import signature_of
from graphopt.porting.inspection import Inspection, inspect_model
from graphopt.rewriting.results import Caveat, PassReport
from graphopt.runtimes import aot, tflite


@dataclass(frozen=True)
class ExportResult:
    output: Path
    target: str
    signature: Signature
    """The inputs and outputs of the result, with the shapes that it takes."""
    passes: list[PassReport]
    verification: Verification | None
    """None when it was skipped."""
    warnings: list[str]
    """They include the text of each caveat."""
    caveats: list[Caveat] = field(default_factory=list)


def inspect(
    model: ModelSource,
    target: Literal["cpu", "no-xla", "onnx", "tflite", "aot"] | None = None,
    **options: Unpack[CallOptions],
) -> Inspection:
    """Signatures, sizes and op counts, and for a `target`, the ops that stand in its way."""
    if target is not None:
        _check_choice(target, support.TARGETS)
    request = Request.of(options)
    request.progress("Reading the model")
    return inspect_model(model_of(model, request), target, request)


def export(
    model: ModelSource,
    to: Literal["onnx", "tflite", "graphdef", "aot"],
    output: str | os.PathLike[str],
    *,
    force: bool = False,
    verify: bool = True,
    tolerance: float | None = None,
    **options: Unpack[CallOptions],
) -> ExportResult:
    """Convert one signature, run the result in its real runtime, and compare it with `model`.

    If the model cannot be converted, CheckError is raised. If the result does not run or agree,
    that is a VerificationError. Either way nothing is written. `shapes` pin the inputs' shapes.
    """
    _check_choice(to, list(converting.EXPORTERS))
    request, path = Request.of(options), Path(output)
    if verify and to == "tflite":
        tflite.check_installed()
    if verify and to == "aot":
        aot.check_tools()
    if verify:
        hosts.warm_up()
    request.progress("Reading the model")
    original = model_of(model, request)
    select_signature(original.program, request.signature)
    sources = [original.source, original.given_path]
    atomic.check_output(path, sources, force, [HEADER] if to == "aot" else [])
    verification = None
    with contextlib.ExitStack() as stack:
        draft = stack.enter_context(converting.staged(path, sources, force))
        if not verify:
            prepared = converting.convert(original, to, draft, request, pinned=to == "aot")
        else:
            reference = Subject(original.source, str(model), original)
            if isinstance(model, Model):
                reference = stack.enter_context(stored(model))
            prepared, verification = export_checked(reference, to, draft, request, tolerance)
    signature = signature_of(prepared.model.program)
    warnings = [*prepared.notes, *(caveat.text for caveat in prepared.caveats)]
    return ExportResult(
        path, to, signature, prepared.passes, verification, warnings, prepared.caveats
    )


def _check_choice(target: str, choices: Sequence[str]) -> None:
    if target not in choices:
        raise InputError(f"There is no target {target}. Choose from: {', '.join(choices)}.")
