"""Times one probe, and asks the cost model what work it did."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from graphopt.cost.formulas import Work
from graphopt.cost.kernels import plan
from graphopt.cost.unrolling import unroll
from graphopt.ir import Signature, TensorRef, Weights
from graphopt.ir.protos import read_program
from graphopt.measure.calibration.probes import OpProbe
from graphopt.measure.timing.paired import interleave
from graphopt.targets.tensorflow.session import SessionRunner
from graphopt.tfapi.lazy import meta_graph_pb2, tf

_ROUNDS = 3
_SECONDS_PER_ROUND = 0.008


def in_turns(
    runs: Sequence[Callable[[], object]], seconds: float = _SECONDS_PER_ROUND
) -> list[float]:
    """The time of each. They take turns, so that a busy moment spoils one round and not one run."""
    rounds = interleave([partial(_turn, run, seconds) for run in runs], 0, _ROUNDS, None)
    return [statistics.fmean(sorted(results)[:-1]) for results in rounds]


def _turn(run: Callable[[], object], seconds: float, _count: int) -> float:
    times: list[float] = []
    while sum(times) < seconds or (len(times) < 2 and sum(times) < 3 * seconds):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    # The first call finds cold caches and sleeping threads.
    return statistics.median_low(times[1:] or times)


def work_of_probe(probe: OpProbe) -> Work:
    """Through the cost model's own formulas, so that the two cannot disagree."""
    with tf.Graph().as_default() as graph:
        inputs = [tf.compat.v1.placeholder(probe.dtype, shape) for shape in probe.shapes]
        result = _builder(probe)(*inputs)
    program = read_program(meta_graph_pb2.MetaGraphDef(graph_def=graph.as_graph_def()), Weights())
    signature = Signature("", {}, {"result": TensorRef(result.name, probe.dtype, None)})
    works = [kernel.work for kernel in plan(unroll(program, signature, {}))]
    work = max(works, key=lambda work: work.flops + work.bytes)
    return replace(work, kernel=probe.kernel or work.kernel)


@contextlib.contextmanager
def prepared(probe: OpProbe, copies: int) -> Iterator[Callable[[], object]]:
    """A Session call that runs `copies` of the op, one after the other."""
    runner = SessionRunner(optimised=False)
    build = _builder(probe)
    session = runner.session
    with session.graph.as_default(), tf.device("CPU:0"):
        handles = [
            tf.raw_ops.VarHandleOp(dtype=probe.dtype, shape=shape, shared_name=f"operand_{index}")
            for index, shape in enumerate(probe.shapes)
        ]
        filling = [
            tf.raw_ops.AssignVariableOp(resource=handle, value=_values(shape, probe.dtype))
            for handle, shape in zip(handles, probe.shapes, strict=True)
        ]
        inputs = [tf.raw_ops.ReadVariableOp(resource=h, dtype=probe.dtype) for h in handles]
        last: list[Any] = []
        for _ in range(copies):
            with tf.control_dependencies(last):
                result = build(*inputs)
            last = [result.op]
            inputs[0] = result if probe.chained else inputs[0]
    with contextlib.closing(session):
        session.run(filling)
        run = session.make_callable(last[0])
        run()
        yield run


def _values(shape: tuple[int, ...], dtype: str) -> Any:
    return tf.cast(tf.random.uniform(shape, 0.5, 1.5), dtype)


def _builder(probe: OpProbe) -> Callable[..., Any]:
    if not probe.compiled:
        return probe.build
    function: Callable[..., Any] = tf.function(
        lambda *inputs: probe.build(*inputs), jit_compile=True, autograph=False
    )
    return function
