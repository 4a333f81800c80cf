"""Looking at a model, and taking it to another runtime."""

import contextlib
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Unpack

from graphopt.analysis.entry_points import select_signature
from graphopt.formats import atomic
from graphopt.ir import Signature
from graphopt.measure.request import CallOptions, Request
from graphopt.measure.subject import ModelSource, as_stored, model_of
from graphopt.measure.verification import host_pairs
from graphopt.measure.verification.results import Verification
from graphopt.porting import converting
from graphopt.porting.conversion import Conversion
from graphopt.porting.inspection import Inspection, inspect_model
from graphopt.rewriting.results import Caveat, PassReport
from graphopt.targets import find_target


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
    target: str | None = None,
    **options: Unpack[CallOptions],
) -> Inspection:
    """Signatures, sizes and op counts, and for a `target`, the ops that stand in its way."""
    found = None if target is None else find_target(target, "inspect")
    request = Request.of(options)
    return inspect_model(model_of(model, request), found, request)


def export(
    model: ModelSource,
    to: str,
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
    target, request, path = find_target(to, "export"), Request.of(options), Path(output)
    if verify:
        target.check_installed()
        host_pairs.warm_up()
    original = model_of(model, request)
    chosen = select_signature(original.program, request.signature)
    request = replace(request, signature=chosen.name or None)
    sources = [original.source, original.given_path]
    atomic.check_output(path, sources, force, target.own_files)
    verification = None
    with contextlib.ExitStack() as stack:
        draft = stack.enter_context(converting.staged(target, path, sources, force))
        if not verify:
            prepared = converting.convert(original, target, draft, request)
        else:
            reference = stack.enter_context(as_stored(original, model))
            conversion = Conversion(original, target, draft, request)
            verification = conversion.verified(reference, [], tolerance)
            prepared = conversion.prepared
    signature = select_signature(prepared.model.program)
    warnings = [*prepared.notes, *(caveat.text for caveat in prepared.caveats)]
    return ExportResult(
        path, to, signature, prepared.passes, verification, warnings, prepared.caveats
    )
