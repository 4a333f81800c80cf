"""Looking at a model, and taking it to another runtime."""

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack

from graphopt.analysis.entry_points import select_signature
from graphopt.api.stages import Stages
from graphopt.errors import CheckError, InputError
from graphopt.formats import atomic
from graphopt.formats.model import Model, write_as_saved_model
from graphopt.formats.state_files import state_file
from graphopt.ir import Signature
from graphopt.measure.caveats import recorded_caveats
from graphopt.measure.request import CallOptions, Request
from graphopt.measure.subject import ModelSource, target_of
from graphopt.measure.verification import host_pairs
from graphopt.measure.verification.results import Verification
from graphopt.pipelines.catalogue import PassList, resolve
from graphopt.porting.conversion import Conversion
from graphopt.porting.converting import Prepared, RefusedError, convert
from graphopt.porting.inspection import Inspection, inspect_file, inspect_model
from graphopt.porting.trials import REPAIRED, Refusal, failure_of, repaired
from graphopt.rewriting.options import PassSpec
from graphopt.rewriting.results import Caveat, PassReport
from graphopt.targets import Target, find_target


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
    state: Path | None = None
    """The first value of each input that carries state, if there is any."""
    front: Path | None = None


def inspect(
    model: ModelSource,
    target: str | None = None,
    **options: Unpack[CallOptions],
) -> Inspection:
    """Signatures, sizes and op counts, and for a `target`, whether it works and what blocks it."""
    found = None if target is None else find_target(target, "inspect")
    request = Request.of(options)
    if not isinstance(model, Model) and (own := target_of(Path(model))):
        return inspect_file(Path(model), own, found, request)
    return inspect_model(model, found, request)


def export(
    model: ModelSource,
    to: str,
    output: str | os.PathLike[str],
    *,
    passes: PassList = (),
    front: str | os.PathLike[str] | None = None,
    opset: int | None = None,
    select_tf_ops: bool = False,
    force: bool = False,
    verify: bool = True,
    tolerance: float | None = None,
    **options: Unpack[CallOptions],
) -> ExportResult:
    """Convert one signature, run the result in its real runtime, and compare it with `model`.

    `passes` are applied first, as by `rewrite`. With `front`, what comes before the inputs of a
    cut is written there as a SavedModel; if `passes` have no such cut, it is looked for.

    If the model cannot be converted, CheckError is raised. If the result does not run or agree,
    that is a VerificationError. Either way nothing is written. `shapes` pin the inputs' shapes.
    """
    own: dict[str, Any] = {} if opset is None else {"opset": opset}
    target = find_target(to, "export").configured(
        own | {"select_tf_ops": True} if select_tf_ops else own
    )
    steps, request, path = resolve(passes), Request.of(options), Path(output)
    if verify:
        target.check_installed()
        host_pairs.warm_up()
    stages = Stages.of(model, steps, request, verify)
    sources = [stages.original.source, stages.original.given_path]
    atomic.check_output(path, sources, force, target.own_files)
    if front is not None:
        atomic.check_output(Path(front), [*sources, path], force)
    if (mended := repaired(stages.original, request)) is not stages.original:
        stages = Stages(mended, mended, request, verify, [REPAIRED])
    if steps:
        stages.apply(steps)
    with contextlib.ExitStack() as stack:
        if front is not None:
            folder = stack.enter_context(atomic.staged(Path(front), sources, force))
            _write_front(stages, target, folder, tolerance)
        draft = stack.enter_context(atomic.staged(path, sources, force))
        prepared, verification = _converted(stages, target, draft, tolerance)
        state = state_file(path) if state_file(draft).exists() else None
    caveats = list(dict.fromkeys([*recorded_caveats(stages.reports), *prepared.caveats]))
    warnings = [*stages.warnings, *prepared.notes, *(caveat.text for caveat in caveats)]
    reports, written = [*stages.reports, *prepared.passes], None if front is None else Path(front)
    return ExportResult(
        path, to, prepared.signature, reports, verification, warnings, caveats, state, written
    )


def _converted(
    stages: Stages, target: Target, path: Path, tolerance: float | None
) -> tuple[Prepared, Verification | None]:
    model = stages.model
    request = stages.request.about(select_signature(model.program, stages.request.signature))
    try:
        if not stages.verifies:
            return convert(model, target, path, request), None
        earlier = stages.verified(tolerance) if stages.reports else None
        with stages.stored(model) as reference:
            conversion = Conversion(model, target, path, request)
            verification = conversion.verified(reference, [], tolerance)
    except RefusedError as error:
        raise RefusedError(str(Refusal(model, target, request, error)), error.blockers) from error
    if earlier is not None:
        verification.add(earlier)
    return conversion.prepared, verification


def _write_front(stages: Stages, target: Target, folder: Path, tolerance: float | None) -> None:
    if not stages.has_front:
        stages.apply(resolve(_front_cut(stages.model, target, stages.request)))
    front = stages.front()
    if front.verifies:
        front.verified(tolerance)
    write_as_saved_model(front.model, folder)


def _front_cut(model: Model, target: Target, request: Request) -> PassSpec:
    if (failure := failure_of(model, target, request)) is None:
        raise InputError(
            f"The whole model converts to {target.name}. Leave out --front, or say where to "
            "cut with --pass cut:inputs=NAME."
        )
    refusal = Refusal(model, target, request, failure)
    if refusal.seam is None or not refusal.seam.inputs or refusal.seam.loses_layers:
        raise CheckError(str(refusal))
    return refusal.seam.spec
