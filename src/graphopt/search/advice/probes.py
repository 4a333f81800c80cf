"""Measurements that run inside a Worker."""

import functools
import tempfile
import timeit
from pathlib import Path
from typing import Any

from graphopt.measure import stopwatch
from graphopt.runtimes import Arrays
from graphopt.runtimes.training import GRADIENT
from graphopt.tfapi.lazy import LazyModule, tf

_xplane: Any = LazyModule("tensorflow.tsl.profiler.protobuf.xplane_pb2")
_COMPILATION = "Compiler::RunBackend"
_MATRIX_SIZE = 768


def first_call(key: str, feeds: Arrays) -> tuple[float, Arrays, int]:
    """Its seconds and outputs, and how many programs the profiler saw XLA compile."""
    options = tf.profiler.experimental.ProfilerOptions(host_tracer_level=1, device_tracer_level=0)
    with tempfile.TemporaryDirectory(prefix="graphopt-") as folder:
        with tf.profiler.experimental.Profile(folder, options):
            seconds, outputs = stopwatch.first_call(key, feeds)
        traces = [file.read_bytes() for file in Path(folder).rglob("*.xplane.pb")]
    count = sum(
        plane.event_metadata[event.metadata_id].name.endswith(_COMPILATION)
        for trace in traces
        for plane in _xplane.XSpace.FromString(trace).planes
        for line in plane.lines
        for event in line.events
    )
    return seconds, {k: v for k, v in outputs.items() if not k.startswith(GRADIENT)}, count


def time_calls(key: str, feeds: list[Arrays], count: int) -> float:
    """The mean seconds of a call, over `count` rounds of the feeds."""
    total = sum(stopwatch.first_call(key, each)[0] for _ in range(count) for each in feeds)
    return total / (count * len(feeds))


def low_precision() -> tuple[str, float | None]:
    """The 16-bit type for this device, and its speed-up on a matrix product if it has one."""
    dtype = "float16" if tf.config.list_physical_devices("GPU") else "bfloat16"

    def best_seconds(kind: str) -> float:
        matrix = tf.ones([_MATRIX_SIZE, _MATRIX_SIZE], kind)
        product = functools.partial(tf.matmul, matrix, matrix)
        return min(timeit.repeat(lambda: product()[0, 0].numpy(), number=1, repeat=6))

    try:
        return dtype, best_seconds("float32") / best_seconds(dtype)
    except tf.errors.OpError:
        return dtype, None
