"""Measures a few fixed plans against the plain model, which is the first of them."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Iterator
from itertools import chain
from typing import Any

from graphopt.analysis import op_kinds
from graphopt.errors import InputError
from graphopt.measure.calibration.timing import in_turns
from graphopt.measure.request import Request
from graphopt.measure.safety import nodes_run
from graphopt.measure.subject import Subject
from graphopt.measure.timing.arena import Arena, Entrant
from graphopt.measure.timing.paired import SAME, SpeedUp
from graphopt.measure.verification.compare import drift
from graphopt.passes.jit_cluster import WHOLE
from graphopt.rewriting.options import PassSpec
from graphopt.search.advice.results import PLAIN, Advice, Measurement, Setup
from graphopt.search.drafts import FailedPassError
from graphopt.search.evaluator import Candidate
from graphopt.search.outcome import Goal
from graphopt.search.stored import StoredEvaluator
from graphopt.targets.tensorflow import TENSORFLOW
from graphopt.targets.tensorflow.training import GRADIENT
from graphopt.tfapi.lazy import tf
from graphopt.workers import conditions

XLA, CLUSTERED, MIXED, DEPTHWISE = "xla", "clustered", "mixed", "depthwise"
_LIGHT_OPS = "jit-cluster:ops=elementwise"
_AROUND_OBSTACLES = "jit-cluster"
_PATIENCE = 30
"""A call counts as hung when it takes this many times the plain model's slowest."""
_DUEL_SECONDS = 4.0
_HOPELESS = 3
"""A setup that is this many times slower need not meet every shape."""
_MATRIX_SIZE = 768


def measure_setups(subject: Subject, request: Request, budget: float, calls: int | None) -> Advice:
    """Only two setups are in memory at a time, each in a worker: the plain one, and its rival."""
    deadline = time.monotonic() + budget
    arena = Arena()
    with contextlib.closing(StoredEvaluator(subject, request, Goal(), arena)) as evaluator, arena:
        arena.counts_compilations = True
        evaluator.start(meanwhile=lambda: None)
        arena.workload = dataclasses.replace(arena.workload, calls=None)  # Steady steps race here.
        plain = evaluator.entrants[evaluator.stock]
        expected = {k: a for k, a in evaluator.expected[0].items() if not k.startswith(GRADIENT)}
        dtype, product_speed = plain.host.call(_low_precision)
        _meet_the_rest(arena, plain, budget / 8)
        slowest = max(start.first_seconds for start in plain.starts.values())
        arena.timeout = lambda: max(
            _PATIENCE * slowest, budget / 2, 60, conditions.current().timeout or 0
        )
        setups = [Setup(PLAIN, [])]
        # One kernel for another often gains more than any compiler.
        has_groups = bool(evaluator.drafts.build([PassSpec(DEPTHWISE)]).passes)
        rewrites = [Setup(DEPTHWISE, [DEPTHWISE])] if has_groups else []
        for setup in chain(_setups(subject, request, f"precision:dtype={dtype}", setups), rewrites):
            request.progress(f"Measuring {setup.name}")
            setups.append(setup)
            try:
                with _entrant(evaluator, setup, request.train) as rival:
                    outputs = rival.enter()[0]
                    speed_up = arena.duel(plain, rival, _DUEL_SECONDS)
                    if speed_up.ratio > 1 / _HOPELESS or rival.latency_seconds < _DUEL_SECONDS / 10:
                        _meet_the_rest(arena, rival, (deadline - time.monotonic()) / 2)
                    setup.measurement = _measurement(
                        arena, rival, setup, speed_up, drift(expected, outputs)
                    )
            except (InputError, FailedPassError) as error:
                setup.problem = str(error).rstrip(".")
        arena.race([plain], _DUEL_SECONDS / 4)
        setups[0].measurement = _measurement(arena, plain, setups[0], SAME, 0.0)
    for setup in setups:  # Paired ratios hold still while the machine's speed drifts.
        if (found := setup.measurement) is not None:
            step = plain.latency_seconds / found.speed_up.ratio
            setup.measurement = dataclasses.replace(found, step_seconds=step)
    return Advice(setups, arena.workload.shapes, calls, request.train, dtype, product_speed)


def _setups(
    subject: Subject, request: Request, precision: str, measured: list[Setup]
) -> Iterator[Setup]:
    yield Setup(XLA, [WHOLE])
    # Where XLA takes the whole model, clusters of all ops would only repeat that row.
    nodes = nodes_run(subject.model.program, subject.signature(request.signature))
    trains_loops = request.train and any(node.op in op_kinds.LOOPS for node in nodes)
    is_refused = measured[-1].measurement is None
    clusters = _AROUND_OBSTACLES if is_refused and not trains_loops else _LIGHT_OPS
    yield Setup(CLUSTERED, [clusters])
    yield Setup(MIXED, [precision])
    yield Setup(f"{MIXED}+{XLA}", [precision, WHOLE])
    yield Setup(f"{MIXED}+{CLUSTERED}", [precision, clusters])


@contextlib.contextmanager
def _entrant(evaluator: StoredEvaluator, setup: Setup, train: bool) -> Iterator[Entrant]:
    # Forward and backward compile as one program, which a stored model cannot ask for.
    compiles_step = train and WHOLE in setup.passes
    specs = [PassSpec.parse(spec) for spec in setup.passes[: -1 if compiles_step else None]]
    for count, spec in enumerate(specs, 1):
        if report := evaluator.drafts.build(specs[:count]).idle.get(str(spec)):
            reasons = [site.detail for site in report.declined_sites]
            cause = reasons[0] if reasons else "it finds nothing to change"
            raise InputError(f"{report.name} does not apply: {cause}")
    candidate = Candidate(evaluator.drafts.build(specs), TENSORFLOW)
    rival = evaluator.entrant(
        evaluator.arena, candidate, "compiled_training" if compiles_step else ""
    )
    try:
        yield rival
    finally:
        rival.host.close()
        evaluator.discard(candidate)


def _meet_the_rest(arena: Arena, entrant: Entrant, seconds: float) -> None:
    deadline, workload = time.monotonic() + seconds, arena.workload
    for feeds in workload.feeds[len(workload.timed) :]:
        if time.monotonic() < deadline:
            entrant.meet(feeds)


def _measurement(
    arena: Arena, entrant: Entrant, setup: Setup, speed_up: SpeedUp, error: float
) -> Measurement:
    first, *later = entrant.starts.values()
    if not first.compilations and {WHOLE, _LIGHT_OPS, _AROUND_OBSTACLES} & {*setup.passes}:
        # An older TensorFlow's profiler does not see the compiler, which runs for each shape.
        first, *later = (start._replace(compilations=1) for start in (first, *later))
    shapes = len(arena.workload.feeds)
    scale = (shapes - 1) / len(later) if later else 0.0
    return Measurement(
        step_seconds=entrant.latency_seconds,
        speed_up=speed_up,
        compile_seconds=entrant.compile_seconds(shapes),
        new_shape_seconds=entrant.new_shape_seconds,
        compilations=first.compilations + round(scale * sum(s.compilations for s in later)),
        recompilations=round(scale * sum(start.compilations > 0 for start in later)),
        shapes_run=len(entrant.starts),
        peak_memory_bytes=entrant.peak_memory_bytes(),
        error=error,
    )


def _low_precision() -> tuple[str, float | None]:
    """The 16-bit type for this device, and its speed-up on a matrix product if it has one."""
    dtype = "float16" if tf.config.get_visible_devices("GPU") else "bfloat16"

    def product(matrix: Any) -> object:
        return tf.matmul(matrix, matrix)[0, 0].numpy()

    try:
        matrices = [tf.ones([_MATRIX_SIZE, _MATRIX_SIZE], kind) for kind in ("float32", dtype)]
        runs = [functools.partial(product, matrix) for matrix in matrices]
        in_turns(runs)  # The first calls choose their kernels.
        full, low = in_turns(runs)
        return dtype, full.seconds / low.seconds
    except tf.errors.OpError:
        return dtype, None
