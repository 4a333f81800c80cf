"""Writes a model in a target's format. Checking the result is the caller's part."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from graphopt.analysis.entry_points import select_signature
from graphopt.analysis.fact import merged_shape
from graphopt.analysis.facts import Facts
from graphopt.analysis.input_uses import demanded_shape
from graphopt.analysis.platforms import CALL_MODULE
from graphopt.analysis.releases import age_of, drop_newer_defaults, writer_of
from graphopt.analysis.shape_branches import Sizes
from graphopt.errors import InputError
from graphopt.formats.model import Model
from graphopt.formats.state_files import write_state
from graphopt.grouping import grouped
from graphopt.ir import Program, Shape, Signature, types
from graphopt.ir.program import Carried, without_state
from graphopt.ir.signature import find_input
from graphopt.measure.caveats import newer_tensorflow, recorded_caveats
from graphopt.measure.request import Request
from graphopt.measure.samples import check_shape, checked_feeds
from graphopt.passes.no_xla.stablehlo import LOWER_STABLEHLO
from graphopt.passes.surgery.expose_state import EXPOSE_STATE
from graphopt.pipelines.catalogue import resolve
from graphopt.pipelines.plans import export_passes
from graphopt.porting.blockers import (
    Blocker,
    culprits,
    held_state,
    lacking,
    undefined_ops,
    unfaithful,
)
from graphopt.porting.frozen import frozen_model
from graphopt.porting.isolating import record_known_shapes, tidy
from graphopt.porting.loaded import read_loaded
from graphopt.rewriting.context import Settings
from graphopt.rewriting.pipeline import run_pass
from graphopt.rewriting.results import Caveat, PassReport
from graphopt.targets import Target
from graphopt.targets.job import ConversionError, Job
from graphopt.tfapi.registries import registered_op
from graphopt.workers.worker import Calling, Worker

_MAX_NAMED = 5


class RefusedError(ConversionError):
    def __init__(self, message: str, blockers: Sequence[Blocker] = ()) -> None:
        super().__init__(message)
        self.blockers = list(blockers)
        """The nodes to blame, as the frozen graph names them."""


class BlockedError(RefusedError):
    """The model holds an op that the target lacks, so another attempt would not help."""

    @classmethod
    def of(cls, target: Target, blockers: Sequence[Blocker]) -> "BlockedError":
        first, *others = (group[0] for group in grouped(blockers, lambda each: each.op).values())
        more = ", ".join(blocker.op for blocker in others[:_MAX_NAMED])
        more += f" and {len(others) - _MAX_NAMED} more" if len(others) > _MAX_NAMED else ""
        also = f" Also in the way: {more}." if more else ""
        return cls(f"The model cannot be exported to {target.name}. {first}.{also}", blockers)


@dataclass
class Prepared:
    """What the converter is given."""

    model: Model
    passes: list[PassReport]
    caveats: list[Caveat]
    signature: Signature
    """Of the file."""
    state: Mapping[str, Carried]
    """The inputs and outputs that the frozen graph has beyond the original's."""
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
    original, signature = model.program, select_signature(model.program, request.signature)
    shapes = input_shapes(signature, request, pinned or target.shapes == "fixed")
    shapes |= {
        k: shape
        for k, shape in rankless(model.program, signature, request).items()
        if shape is not None
    }
    if target.shapes == "fixed":
        _check_fixed(signature, shapes)
    if undefined := undefined_ops(model.program, signature):
        raise BlockedError.of(target, undefined)
    with contextlib.ExitStack() as stack:
        # The worker imports TensorFlow while the passes run here.
        worker = worker or stack.enter_context(Worker(imports_tensorflow=bool(target.converter)))
        job = Job(target.converter, worker, timeout, usual_shapes)
        request.progress("Freezing the signature")
        loaded = read_loaded(model, signature, request.allow_side_effects)
        model, reports, caveats, state = frozen_model(
            model, signature, shapes, loaded, target.has_string_tables
        )
        program, settings = model.program, Settings(records_regions=checked)
        if target.keeps_state:
            job.state = state
            reports = [report for report in reports if report.name != EXPOSE_STATE]
        for step in resolve(export_passes(target, tuned)):
            request.progress(f"Applying {step.definition.name}")
            reports.append(run_pass(program, step.definition, step.options, settings))
            if reports[-1].applied_sites:
                tidy(program)
        record_known_shapes(program)
        if target.runs_in_tensorflow:
            drop_newer_defaults(program, writer_of(original))
            caveats += newer_tensorflow(program, age_of(original))
        _check_convertible(program, target, reports)
        request.progress(f"Converting to {target.name}")
        try:
            target.write(program, path, job)
        except ConversionError as error:
            raise _explained(error, program, target) from error
    # The lowering only warns of what no other runtime checks anyway.
    caveats += recorded_caveats(report for report in reports if report.name != target.lowering)
    write_state({k: each for k, each in program.carried.items() if k not in job.state}, path)
    signature = without_state(select_signature(program), job.state)
    return Prepared(model, reports, [*caveats, *target.caveats], signature, state)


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


def rankless(program: Program, signature: Signature, request: Request) -> dict[str, Shape]:
    """The inputs whose rank nobody has given, each with the shape that its readers demand."""
    facts, given = Facts(program), input_shapes(signature, request, pinned=False)
    return {
        key: demanded_shape(facts, value)
        for key, ref in signature.inputs.items()
        if key not in given and ref.shape is None
        if facts.of(value := program.main.value(ref.tensor)).shape is None
    }


def _check_fixed(signature: Signature, shapes: dict[str, Shape]) -> None:
    for key, ref in signature.inputs.items():
        shape = merged_shape(shapes.get(key), ref.shape)
        if types.element_count(shape) is None:
            example = ",".join(str(size or 1) for size in shape or (1, 8))
            raise InputError(
                f"Compiled code needs fixed shapes, and the input {key} has "
                f"{types.format_shape(shape)}. Give --inputs FILE.npz or --shape {key}={example}."
            )


def _check_convertible(program: Program, target: Target, reports: list[PassReport]) -> None:
    """The converter would take an op whose lowering was declined, and write something else."""
    declined = [
        s for report in reports if report.name == target.lowering for s in report.declined_sites
    ]
    found = [
        Blocker.at(program.functions.get(s.function, program.main)[s.node], unfaithful(s.detail))
        for s in declined
    ]
    found += [
        Blocker.at(node, obstacle) for node in program.nodes if (obstacle := held_state(node))
    ]
    whole = [s.detail for r in reports if r.name == LOWER_STABLEHLO for s in r.declined_sites]
    lacked = lacking(program, target) if found or whole else []
    modules = [blocker for blocker in lacked if blocker.op == CALL_MODULE]
    found += [replace(each, reason=why) for each, why in zip(modules, whole, strict=False)]
    if found:
        found += [blocker for blocker in lacked if blocker not in modules]
        # An unregistered op comes first, since it is why the model could not be loaded.
        found.sort(key=lambda blocker: registered_op(blocker.op) is not None)
        raise BlockedError.of(target, found)


def _explained(error: ConversionError, program: Program, target: Target) -> ConversionError:
    found, text = lacking(program, target), str(error)
    if any(blocker.op in text for blocker in found):
        return BlockedError.of(target, found)
    headline = f"{BlockedError.of(target, found)} " if found else ""
    return RefusedError(headline + text, [*found, *culprits(program, text)])
