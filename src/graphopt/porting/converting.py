"""Writes a model in a target's format. Checking the result is the caller's part."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from graphopt.analysis import op_kinds
from graphopt.analysis.entry_points import select_signature
from graphopt.analysis.fact import merged_shape
from graphopt.analysis.shape_branches import Sizes
from graphopt.errors import InputError
from graphopt.formats import atomic
from graphopt.formats.model import Model
from graphopt.ir import Program, Shape, Signature, types
from graphopt.ir.signature import find_input
from graphopt.measure.caveats import recorded_caveats
from graphopt.measure.request import Request
from graphopt.measure.samples import check_shape, checked_feeds
from graphopt.pipelines.catalogue import resolve
from graphopt.pipelines.plans import export_passes
from graphopt.porting import frozen
from graphopt.porting.blockers import obstacles
from graphopt.rewriting.context import Settings
from graphopt.rewriting.pipeline import run_pass
from graphopt.rewriting.results import Caveat, PassReport
from graphopt.targets import Target
from graphopt.targets.job import ConversionError, Job
from graphopt.workers.worker import Calling, Worker


class BlockedError(ConversionError):
    """The model holds an op that the target lacks, so another attempt would not help."""


@dataclass
class Prepared:
    """What the converter is given."""

    model: Model
    passes: list[PassReport]
    caveats: list[Caveat]
    notes: list[str] = field(default_factory=list)


def convert(
    model: Model,
    target: Target,
    path: Path,
    request: Request,
    *,
    timeout: float | None = None,
    pinned: bool = False,
    tuned: bool = True,
    checked: bool = False,
    worker: Calling | None = None,
    usual_shapes: Sizes | None = None,
) -> Prepared:
    """Write to a fresh `path`, or raise ConversionError. `model` stays as it is.

    `pinned` gives each input the shape of the request's array for it. Without `tuned`, only the
    passes that the target needs are applied. If the result is to be `checked`, they record their
    regions. The converter runs in `worker`, or in a new one.
    """
    signature = select_signature(model.program, request.signature)
    shapes = input_shapes(signature, request, pinned or target.shapes == "fixed")
    if target.shapes == "fixed":
        _check_fixed(signature, shapes)
    with contextlib.ExitStack() as stack:
        # The worker imports TensorFlow while the passes run here.
        worker = worker or stack.enter_context(Worker(imports_tensorflow=bool(target.converter)))
        job = Job(target.converter, worker, timeout, usual_shapes)
        request.progress("Freezing the signature")
        model, caveats = frozen.frozen_model(model, signature, shapes)
        program, reports, settings = model.program, [], Settings(records_regions=checked)
        for step in resolve(export_passes(target, tuned)):
            request.progress(f"Applying {step.definition.name}")
            reports.append(run_pass(program, step.definition, step.options, settings))
            if reports[-1].applied_sites:
                frozen.tidy(program)
        frozen.record_known_shapes(program)
        _check_stateless(program, target)
        request.progress(f"Converting to {target.name}")
        try:
            _check_lowered(program, [r for r in reports if r.name == target.lowering])
            target.write(program, path, job)
        except ConversionError as error:
            raise _explained(error, program, target) from error
    # The lowering only warns of what no other runtime checks anyway.
    caveats += recorded_caveats(report for report in reports if report.name != target.lowering)
    return Prepared(model, reports, [*caveats, *target.caveats])


@contextlib.contextmanager
def staged(target: Target, output: Path, inputs: Iterable[Path], force: bool) -> Iterator[Path]:
    """`atomic.staged`, for a result that may come with a companion. That appears first."""
    with atomic.staged(output) as draft:
        yield draft
        if (weights := target.companion(draft)).exists():
            atomic.check_output(target.companion(output.resolve()), inputs, force)
            weights.replace(target.companion(output.resolve()))


def input_shapes(signature: Signature, request: Request, pinned: bool) -> dict[str, Shape]:
    """What the request tells of each input. Its arrays tell only their rank, unless `pinned`."""
    shapes: dict[str, Shape] = {
        key: array.shape if pinned else (None,) * array.ndim
        for key, array in checked_feeds(signature, request.inputs or {}).items()
    }
    for name, shape in request.shapes.items():
        key = find_input(signature, name)
        check_shape(key, signature.inputs[key].shape, shape)
        shapes[key] = merged_shape(shape, shapes.get(key))
    return shapes


def _check_fixed(signature: Signature, shapes: dict[str, Shape]) -> None:
    for key, ref in signature.inputs.items():
        shape = merged_shape(shapes.get(key), ref.shape)
        if types.element_count(shape) is None:
            example = ",".join(str(size or 1) for size in shape or (1, 8))
            raise InputError(
                f"Compiled code needs fixed shapes, and the input {key} has "
                f"{types.format_shape(shape)}. Give --inputs FILE.npz or --shape {key}={example}."
            )


def _check_lowered(program: Program, lowerings: list[PassReport]) -> None:
    """The converter would take an op whose lowering was declined, and write something else."""
    for site in (site for report in lowerings for site in report.declined_sites):
        op = program.functions.get(site.function, program.main)[site.node].op
        raise ConversionError(f"{op} ({site.node}) cannot be lowered: {site.detail}.")


def _check_stateless(program: Program, target: Target) -> None:
    for node in program.nodes:
        if node.op in op_kinds.VARIABLES:
            what = f"the variable {node.name}, which the model changes or no checkpoint holds"
        elif "HashTable" in node.op:
            what = f"the lookup table {node.name} ({node.op})"
        else:
            continue
        raise BlockedError(
            f"An export to {target.name} keeps no state, and the outputs depend on {what}. "
            "Export a signature that takes it as an input, or keep the SavedModel."
        )


def _explained(error: ConversionError, program: Program, target: Target) -> ConversionError:
    found = {
        b.op: b for b in obstacles(program, select_signature(program), target) if b.op in str(error)
    }
    if not found:
        return error
    listed = "; ".join(map(str, found.values()))
    return BlockedError(
        f"The model cannot be exported to {target.name}. {listed}. "
        f"`graphopt inspect --target {target.name}` shows each place."
    )
