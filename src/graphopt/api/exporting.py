"""Taking a model to another runtime."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Unpack

from graphopt.api.export_steps import Export
from graphopt.api.stages import Stages, is_lossy
from graphopt.errors import CheckError, InputError
from graphopt.formats import atomic
from graphopt.formats.model import Model, write_as_saved_model
from graphopt.formats.state_files import state_file
from graphopt.ir import Signature
from graphopt.measure.caveats import recorded_caveats
from graphopt.measure.quality.examples import Data
from graphopt.measure.quality.guard import Guard
from graphopt.measure.quality.metrics import Function
from graphopt.measure.request import CallOptions, Request
from graphopt.measure.subject import ModelSource
from graphopt.measure.timing.footprint import bytes_at
from graphopt.measure.verification import host_pairs
from graphopt.measure.verification.results import Verification
from graphopt.pipelines.catalogue import PassList, resolve
from graphopt.porting.quantising import Quantization
from graphopt.porting.trials import REPAIRED, Refusal, failure_of, repaired
from graphopt.rewriting.options import PassSpec
from graphopt.rewriting.results import Caveat, PassReport
from graphopt.search.recipes import Recipe
from graphopt.targets import Target, find_target
from graphopt.targets.quantising import Scheme
from graphopt.workers.conditions import On, conditioned, device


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
    quantization: Quantization | None = None
    original_bytes: int = 0
    file_bytes: int = 0
    on: On = field(default_factory=device)
    """Where TensorFlow ran."""


@conditioned
def export(
    model: ModelSource,
    to: str,
    output: str | os.PathLike[str],
    *,
    passes: PassList | Recipe = (),
    front: str | os.PathLike[str] | None = None,
    opset: int | None = None,
    select_tf_ops: bool = False,
    quantize: Scheme | None = None,
    keep_float: Sequence[str] = (),
    integer_only: bool = False,
    data: Data | None = None,
    metric: str | Function | None = None,
    labels: str | None = None,
    max_drop: float | None = None,
    force: bool = False,
    verify: bool = True,
    tolerance: float | None = None,
    **options: Unpack[CallOptions],
) -> ExportResult:
    """Convert one signature, run the result in its real runtime, and compare it with `model`.

    `passes` are applied first, as by `rewrite`. With `front`, what comes before the inputs of a
    cut is written there as a SavedModel; if `passes` have no such cut, it is looked for.

    `quantize`, or a Recipe's quantisation, is applied to the verified float file. The result is
    measured by `metric` on `data`, apart from the examples that have calibrated it.

    If the model cannot be converted, CheckError is raised. If the result does not run or agree,
    that is a VerificationError. Either way nothing is written. `shapes` pin the inputs' shapes.
    """
    own: dict[str, Any] = {} if opset is None else {"opset": opset}
    target = find_target(to, "export").configured(
        own | {"select_tf_ops": True} if select_tf_ops else own
    )
    guard, wanted = Guard.of(data, metric, labels, max_drop), None
    if isinstance(passes, Recipe):
        tolerance = passes.tolerance if tolerance is None else tolerance
        wanted, passes = passes.quantization, passes.passes
    wanted = _quantization(wanted, quantize, keep_float, integer_only, target)
    if max_drop is not None and not verify:
        raise InputError("--max-drop needs the result to run. Leave out --no-verify.")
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
    with contextlib.ExitStack() as stack:
        export = stack.enter_context(contextlib.closing(Export(stages, target, guard, wanted)))
        export.apply(steps)
        if front is not None:
            folder = stack.enter_context(atomic.staged(Path(front), sources, force))
            _write_front(stages, target, folder, tolerance)
        draft = stack.enter_context(atomic.staged(path, sources, force))
        prepared, verification = export.written(draft, tolerance)
        state = state_file(path) if state_file(draft).exists() else None
        sizes = bytes_at(stages.original.source), bytes_at(draft.parent)
    caveats = list(dict.fromkeys([*recorded_caveats(stages.reports), *prepared.caveats]))
    notes = [note for report in stages.reports if is_lossy(report) for note in report.notes]
    return ExportResult(
        path,
        to,
        prepared.signature,
        [*stages.reports, *prepared.passes],
        verification,
        [*stages.warnings, *notes, *prepared.notes, *(caveat.text for caveat in caveats)],
        caveats,
        state,
        None if front is None else Path(front),
        export.quantization,
        *sizes,
    )


def _quantization(
    replayed: Quantization | None,
    scheme: Scheme | None,
    keep_float: Sequence[str],
    integer_only: bool,
    target: Target,
) -> Quantization | None:
    """The options add to a recipe's."""
    wanted = (
        replayed if scheme is None else replace(replayed or Quantization(scheme), scheme=scheme)
    )
    if wanted is None and (keep_float or integer_only):
        flag = "--keep-float" if keep_float else "--integer-only"
        raise InputError(f"{flag} is for a quantised file. Add --quantize int8.")
    if wanted is not None:
        kept = (*wanted.keep_float, *([keep_float] if isinstance(keep_float, str) else keep_float))
        wanted = replace(wanted, keep_float=kept, integer_only=integer_only or wanted.integer_only)
        wanted.check(target)
    return wanted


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
