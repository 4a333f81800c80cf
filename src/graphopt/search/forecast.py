"""What-if questions that the cost model answers without running anything."""

import contextlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from graphopt.analysis.entry_points import select_signature
from graphopt.cost import Device, Estimate, estimate_program
from graphopt.cost.estimating import shape_of
from graphopt.cost.results import Suggestion, TimeModel
from graphopt.errors import GraphoptError, InputError
from graphopt.formats.model import Model
from graphopt.grouping import grouped
from graphopt.ir.garbage import collected_rarely
from graphopt.measure.request import Request
from graphopt.measure.subject import Subject
from graphopt.passes.jit_cluster import WHOLE
from graphopt.passes.no_xla.stablehlo import LOWER_STABLEHLO, opened
from graphopt.pipelines.catalogue import find_pass, specs_of
from graphopt.pipelines.plans import moves_for
from graphopt.rewriting.cleanup import keep_only
from graphopt.rewriting.options import PassSpec
from graphopt.search.applying import Applier
from graphopt.search.drafts import Draft, Drafts
from graphopt.targets import Target
from graphopt.targets.tensorflow import TENSORFLOW

Inputs = Mapping[str, tuple[int, ...] | np.ndarray]

_MIN_GAIN = 1.02
# XLA brings its own kernels, so the errors of the predictions before and after do not cancel.
_MIN_COMPILED_GAIN = 1.1
_MIN_STAKE = 0.004
_BUDGET_SECONDS = 4.0
_LARGER_BATCH = 8
_MAX_BATCH = 1 << 24


@dataclass(frozen=True)
class Question:
    """One call of a model, and how to price it."""

    model: Model
    request: Request
    inputs: Inputs
    batched: tuple[str, ...]
    """The inputs whose first size is free."""
    device: Device
    time_model: TimeModel
    trips: int | None
    target: Target = TENSORFLOW

    def answer(self) -> Estimate:
        model, program = self.model, self.model.program
        subject = Subject(model.source, "", model, self.request.train, session=self.target.session)
        return estimate_program(
            opened(program).program,
            select_signature(program, self.request.signature),
            self.inputs,
            self.device,
            train=self.request.train,
            time_model=self.time_model,
            trips=self.trips,
            in_session=subject.in_session,
        )

    @property
    def batch(self) -> int:
        return shape_of(self.inputs[self.batched[0]])[0]

    def at_batch(self, batch: int) -> "Question":
        resized = {key: (batch, *shape_of(self.inputs[key])[1:]) for key in self.batched}
        return replace(self, inputs={**self.inputs, **resized})


def largest_batch(question: Question, memory_bytes: int) -> int:
    """The largest batch whose parameters and activations fit; 0 if none does."""
    if not question.batched:
        raise InputError(
            "No input has a free batch size, so there is no largest batch. Leave out --memory."
        )

    def needed(batch: int) -> int:
        estimate = question.at_batch(batch).answer()
        return estimate.parameter_bytes + estimate.peak_memory_bytes

    return _last_that_fits(needed, memory_bytes)


def _last_that_fits(needed: Callable[[int], int], limit: int) -> int:
    """The need is the largest of several straight lines, so secants close in within a few steps."""
    fits, too_large = 0, _MAX_BATCH + 1
    tried: list[tuple[int, int]] = []
    batch = 1
    while too_large - fits > 1:
        tried.append((batch, needed(batch)))
        fits, too_large = (batch, too_large) if tried[-1][1] <= limit else (fits, batch)
        (first, low), (second, high) = tried[max(len(tried) - 2, 0)], tried[-1]
        if high != low and len(tried) < 8:
            batch = second + (limit - high) * (second - first) // (high - low)
        else:
            batch = min(16 * fits, (fits + too_large) // 2)
        batch = min(max(batch, fits + 1), too_large - 1)
    return fits


@collected_rarely()
def advise(question: Question, estimate: Estimate) -> tuple[list[Suggestion], list[str]]:
    """The advice, and the passes that there was no time to try."""
    apply = Applier(question.request, records_regions=False)
    drafts = Drafts(_served_part(question), apply)
    others = [*_xla_advice(question, estimate, drafts), *_batch_advice(question, estimate)]
    deadline = time.process_time() + _BUDGET_SECONDS
    best, advice, untried = drafts.original, [], []
    is_opaque = opened(question.model.program).program is not question.model.program
    for spec in [*specs_of([LOWER_STABLEHLO] * is_opaque), *_candidates(estimate, question.target)]:
        if time.process_time() > deadline:
            untried.append(str(spec))
            continue
        question.request.progress(f"Trying {spec}")
        # A pass that cannot handle this model is no advice, and no reason to lose the report.
        with contextlib.suppress(GraphoptError):
            trial = drafts.build([*best.passes, spec])
            if trial is not best and _can_serve(question, trial):
                after = replace(question, model=trial.model).answer()
                speed_up = estimate.predicted_seconds / after.predicted_seconds
                compiles = find_pass(spec.name).place.stage == "compile"
                if speed_up >= (_MIN_COMPILED_GAIN if compiles else _MIN_GAIN):
                    count = trial.reports[-1].applied
                    sites = f"{count} site{'s' * (count != 1)}"
                    advice.append(Suggestion("pass", str(spec), sites, speed_up))
                    best, estimate = trial, after
        drafts.keep_only([best])
    return [*advice, *others], untried


def _can_serve(question: Question, trial: Draft[Model]) -> bool:
    caveats = {caveat.kind for report in trial.reports for caveat in report.caveats}
    return not (question.request.train and "no-gradient" in caveats)


def _candidates(estimate: Estimate, target: Target) -> list[PassSpec]:
    """Each exact pass as `optimize` would first run it, the most promising first."""
    shares = {g.name: g.predicted_seconds / estimate.work_seconds for g in estimate.by_type()}
    ways = grouped(moves_for(target, estimate.train, approximate=False), lambda move: move.name)
    stakes: dict[str, float] = {}
    for moves in ways.values():
        move = max(moves, key=lambda move: move.way.usual * move.stake({}))
        stake = move.stake(shares) if move.definition.place.ops else _MIN_STAKE
        for spec in move.choice:
            if stake >= _MIN_STAKE and find_pass(spec.name).place.foreseen:
                stakes.setdefault(str(spec), stake)
    return specs_of(sorted(stakes, key=lambda spec: -stakes[spec]))


def _xla_advice(question: Question, estimate: Estimate, drafts: Drafts[Model]) -> list[Suggestion]:
    """Through the pass, since a model that it has to cut into parts gains far less."""
    is_compiled = all(op.is_compiled for op in estimate.ops if op.macs)
    if question.target.has_xla and not estimate.uncounted and not is_compiled:
        with contextlib.suppress(GraphoptError):
            trial = drafts.build(specs_of([WHOLE]))
            if trial.passes and _can_serve(question, trial):
                after = replace(question, model=trial.model).answer()
                speed_up = estimate.predicted_seconds / after.predicted_seconds
                detail = f"as {WHOLE} compiles it, without compile time"
                return [Suggestion("xla", "XLA on the whole model", detail, speed_up)]
    return []


def _batch_advice(question: Question, estimate: Estimate) -> list[Suggestion]:
    if not question.batched:
        return []
    batch = question.batch * _LARGER_BATCH
    each = question.at_batch(batch).answer().predicted_seconds / _LARGER_BATCH
    speed_up = estimate.predicted_seconds / each
    return [Suggestion("batch", f"a batch of {batch}", "for each example", speed_up)]


def _served_part(question: Question) -> Model:
    """A copy without the other traces of the model, which would double each pass's time."""
    model = replace(question.model, programs=[question.model.program], selected=0).copy()
    program = model.program
    signature = select_signature(program, question.request.signature)
    if program.object_graph is not None:
        ends = program.main_nodes(*(ref.tensor for ref in signature.refs))
        keep_only(program, [*ends, *program.main.find("VarHandleOp", "Const")])
        for name in program.signatures.keys() - {signature.name}:
            del program.meta.signature_def[name]
    return model
