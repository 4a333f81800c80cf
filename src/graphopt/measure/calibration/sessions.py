"""Builds the Session that runs a probe, and asks the cost model what work it did."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from graphopt.cost.formulas import Work
from graphopt.cost.kernels import plan
from graphopt.cost.unrolling import unroll
from graphopt.ir import Signature, TensorRef, Weights
from graphopt.ir.protos import read_program
from graphopt.measure.calibration.probes import OpProbe
from graphopt.measure.calibration.timing import Run
from graphopt.tfapi.lazy import meta_graph_pb2, tf


def work_of_probe(probe: OpProbe) -> Work:
    """Through the cost model's own formulas, so that the two cannot disagree."""
    with tf.Graph().as_default() as graph:
        inputs = [tf.compat.v1.placeholder(probe.dtype, shape) for shape in probe.shapes]
        if probe.frozen:
            inputs[1] = tf.zeros(probe.shapes[1])
        result = _builder(probe)(*inputs)
    program = read_program(meta_graph_pb2.MetaGraphDef(graph_def=graph.as_graph_def()), Weights())
    signature = Signature("", {}, {"result": TensorRef(result.name, probe.dtype, None)})
    works = [kernel.work for kernel in plan(unroll(program, signature, {}), onednn=True)]
    work = max(works, key=lambda work: work.flops + work.bytes)
    return replace(work, kernel=probe.kernel or work.kernel)


@contextlib.contextmanager
def prepared(probe: OpProbe, copies: int, lanes: int = 1) -> Iterator[tuple[Run, Run]]:
    """Session calls that run `copies` of the op in turn: in one lane, and in all side by side."""
    build, session = _builder(probe), _session(probe.fused)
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
        if probe.frozen:
            inputs[1] = tf.constant(np.float32(0.5), shape=probe.shapes[1])
        lane = _loop if probe.looped else _lane
        ends = [lane(probe, build, list(inputs), copies) for _ in range(lanes)]
    with contextlib.closing(session):
        session.run(filling)
        runs = session.make_callable(ends[0]), session.make_callable(ends)
        for run in runs:
            run()
        yield runs


def _lane(probe: OpProbe, build: Callable[..., Any], inputs: list[Any], copies: int) -> Any:
    last: list[Any] = []
    for _ in range(copies):
        with tf.control_dependencies(last):
            # The remapper fuses no op that has a control edge.
            first = tf.identity(inputs[0]) if probe.fused else inputs[0]
            with tf.control_dependencies(None if probe.fused else []):
                result = build(first, *inputs[1:])
        last = [(tf.identity(result) if probe.fused else result).op]
        inputs[0] = result if probe.chained else inputs[0]
    return last[0]


def _loop(probe: OpProbe, build: Callable[..., Any], inputs: list[Any], copies: int) -> Any:
    def step(index: Any, _: Any, *operands: Any) -> tuple[Any, ...]:
        return index + 1, build(*operands), *operands

    specs = [tf.TensorSpec([], tf.int32), tf.TensorSpec(None), *map(tf.TensorSpec, probe.shapes)]
    condition, body = (
        tf.function(function, autograph=False).get_concrete_function(*specs)
        for function in (lambda index, *_: index < copies, step)
    )
    return tf.raw_ops.While(input=[0, 0.0, *inputs], cond=condition, body=body)[0].op


def _session(fuses: bool) -> Any:
    """Grappler would merge the copies, so only its remapper may run."""
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    rewriting = config.graph_options.rewrite_options
    rewriting.disable_meta_optimizer = not fuses
    rewriting.optimizers.append("remap")
    return tf.compat.v1.Session(graph=tf.Graph(), config=config)


def _values(shape: tuple[int, ...], dtype: str) -> Any:
    return tf.cast(tf.random.uniform(shape, 0.5, 1.5), dtype)


def _builder(probe: OpProbe) -> Callable[..., Any]:
    if not probe.compiled:
        return probe.build
    function: Callable[..., Any] = tf.function(
        lambda *inputs: probe.build(*inputs), jit_compile=True, autograph=False
    )
    return function
