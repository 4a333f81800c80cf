"""Rewriting a model, with the evidence."""

import contextlib
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Unpack

from graphopt.analysis.entry_points import select_signature
from graphopt.display import Displayed
from graphopt.formats import atomic
from graphopt.formats.model import Model, write_model
from graphopt.ir import types
from graphopt.measure.caveats import caveats_of
from graphopt.measure.request import CallOptions, Request
from graphopt.measure.samples import Sampler
from graphopt.measure.subject import ModelSource, Subject, as_stored, model_of, stored
from graphopt.measure.verification import host_pairs
from graphopt.measure.verification.results import Verification
from graphopt.measure.verification.verify import verify_rewrite
from graphopt.pipelines.catalogue import BoundPass, PassList, catalogue, resolve
from graphopt.rewriting.registry import Pass
from graphopt.rewriting.results import Caveat, PassReport
from graphopt.search.applying import apply_steps
from graphopt.search.recipes import Recipe
from graphopt.targets import find_target
from graphopt.targets.tensorflow import TENSORFLOW


@dataclass
class RewriteResult(Displayed):
    model: Model
    passes: list[PassReport]
    verification: Verification | None = None
    """None when it was skipped."""
    output: Path | None = None
    warnings: list[str] = field(default_factory=list)
    """They include the text of each caveat."""
    caveats: list[Caveat] = field(default_factory=list)

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> Path:
        return self.model.save(path, force=force)


def list_passes() -> list[Pass]:
    """Every pass that can be named, with its contract and options."""
    return catalogue()


def rewrite(
    model: ModelSource,
    passes: PassList | Recipe = (),
    *,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    verify: bool = True,
    tolerance: float | None = None,
    **options: Unpack[CallOptions],
) -> RewriteResult:
    """Apply passes such as "depthwise" or "freeze:max_bytes=4096", or a Recipe, to a copy.

    The result is compared with the original, on its outputs and on each rewritten region. If
    that fails, VerificationError is raised and nothing is written to `output`.
    """
    target = TENSORFLOW
    if isinstance(passes, Recipe):
        target = find_target(passes.target, "optimize")
        tolerance = passes.tolerance if tolerance is None else tolerance
        passes = passes.passes
    steps, request = resolve(passes), Request.of(options)
    if verify:
        host_pairs.warm_up()
    original = model_of(model, request)
    _check_request(original, steps, request)
    if output is not None:
        atomic.check_output(Path(output), [original.source, original.given_path], force)
    edited = original.copy() if verify or original is model else original
    result = RewriteResult(edited, apply_steps(edited, steps, request, records_regions=verify))
    result.caveats = caveats_of(edited, result.passes)
    result.warnings += [caveat.text for caveat in result.caveats]
    if target.converts:
        command = f"graphopt export --to {target.name}"
        result.warnings.append(
            f"The recipe is for {target.name}. Convert the result with `{command}`."
        )

    with contextlib.ExitStack() as stack:
        if output is not None:
            request.progress("Writing the result")
            draft = stack.enter_context(atomic.staged(Path(output)))
            write_model(edited, draft)
        if verify:
            if output is None:
                candidate = stack.enter_context(stored(edited))
            else:
                candidate = Subject(draft, os.fspath(output), edited)
            candidate = replace(candidate, session=target.session)
            baseline = _baseline(original, result, steps, request)
            reference = stack.enter_context(
                as_stored(baseline, model if baseline is original else baseline)
            )
            result.verification = verify_rewrite(
                reference, candidate, result.passes, request, tolerance
            )
    result.output = None if output is None else Path(output)
    return result


def _check_request(model: Model, steps: list[BoundPass], request: Request) -> None:
    """Refuse a wrong signature, feed or shape at once, even if nothing is going to run."""
    if request.signature is not None or request.inputs or request.shapes:
        signature = select_signature(model.program, request.signature)
        if not any(step.definition.changes_signature for step in steps):
            Sampler(model.program, signature, request)


def _baseline(
    original: Model, result: RewriteResult, steps: list[BoundPass], request: Request
) -> Model:
    """The original, unless it refuses the input shapes that the result now takes."""
    if not any(step.definition.changes_signature for step in steps):
        return original
    old, new = (select_signature(m.program, request.signature) for m in (original, result.model))
    if all(
        types.shapes_compatible(ref.shape, new.inputs[k].shape) for k, ref in old.inputs.items()
    ):
        return original
    reshaped = original.copy()
    apply_steps(reshaped, [s for s in steps if s.definition.changes_signature], request, False)
    result.warnings.append(
        "The original does not take the new input shapes, so the result was compared with the "
        "original under those shapes. That shows that it runs, not that it was built for them."
    )
    return reshaped
