"""Rewriting a model, with the evidence."""

import contextlib
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Unpack

from graphopt.analysis.releases import age_of
from graphopt.api.stages import Stages
from graphopt.display import Displayed
from graphopt.errors import InputError
from graphopt.formats import atomic
from graphopt.formats.model import Model, write_model
from graphopt.measure.caveats import caveats_of
from graphopt.measure.request import CallOptions, Request
from graphopt.measure.subject import ModelSource, Subject, stored
from graphopt.measure.timing.footprint import bytes_at
from graphopt.measure.verification import host_pairs
from graphopt.measure.verification.results import Verification
from graphopt.pipelines.catalogue import PassList, catalogue, resolve
from graphopt.rewriting.registry import Pass
from graphopt.rewriting.results import Caveat, PassReport
from graphopt.search.recipes import Recipe
from graphopt.targets import find_target
from graphopt.targets.tensorflow import TENSORFLOW
from graphopt.workers.conditions import On, conditioned, device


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
    original_bytes: int | None = None
    file_bytes: int | None = None
    """Both are None unless it was written."""
    on: On = field(default_factory=device)
    """Where TensorFlow ran."""

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> Path:
        return self.model.save(path, force=force)


def list_passes() -> list[Pass]:
    """Every pass that can be named, with its contract and options."""
    return catalogue()


@conditioned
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
        if passes.quantization is not None:
            raise InputError(
                "The recipe quantises a converted file. Use `graphopt export --recipe`."
            )
        target = find_target(passes.target, "optimize")
        tolerance = passes.tolerance if tolerance is None else tolerance
        passes = passes.passes
    steps, request = resolve(passes), Request.of(options)
    if verify:
        host_pairs.warm_up()
    stages = Stages.of(model, steps, request, verify)
    sources = [stages.original.source, stages.original.given_path]
    if output is not None:
        atomic.check_output(Path(output), sources, force)
    age = age_of(stages.original.program)  # Without verification, the passes edit it in place.
    stages.apply(steps)
    result = RewriteResult(stages.model, stages.reports)
    result.caveats = caveats_of(result.model, age, result.passes)
    result.warnings += [caveat.text for caveat in result.caveats]
    if target.converts:
        command = f"graphopt export --to {target.name}"
        result.warnings.append(
            f"The recipe is for {target.name}. Convert the result with `{command}`."
        )

    with contextlib.ExitStack() as stack:
        if output is not None:
            request.progress("Writing the result")
            draft = stack.enter_context(atomic.staged(Path(output), sources, force))
            write_model(result.model, draft)
            result.original_bytes, result.file_bytes = map(bytes_at, (sources[0], draft))
        if verify:
            if output is None:
                candidate = stack.enter_context(stored(result.model))
            else:
                candidate = Subject(draft, os.fspath(output), result.model)
            candidate = replace(candidate, session=target.session)
            result.verification = stages.verified(tolerance, candidate)
            result.warnings += stages.warnings
    result.output = None if output is None else Path(output)
    return result
