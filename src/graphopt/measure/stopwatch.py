"""Timing of loaded models. These functions run inside a Worker, which keeps the models."""

import re
import resource
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from graphopt.ir import Signature
from graphopt.runtimes import Arrays, Runner, Target, load_runner


@dataclass
class _Loaded:
    runner: Runner
    signature: Signature
    feeds: Arrays


_loaded: dict[str, _Loaded] = {}


def load(key: str, target: Target, signature: Signature) -> float:
    """Returns the seconds that loading took."""
    start = time.perf_counter()
    _loaded[key] = _Loaded(load_runner(target), signature, {})
    return time.perf_counter() - start


def first_call(key: str, feeds: Arrays) -> tuple[float, Arrays]:
    """Run on new feeds, and keep them for `time_calls`."""
    model = _loaded[key]
    start = time.perf_counter()
    outputs = model.runner.run(model.signature, feeds)
    model.feeds = feeds
    return time.perf_counter() - start, outputs


def time_calls(key: str, count: int) -> float:
    """The mean seconds of `count` calls."""
    model = _loaded[key]
    start = time.perf_counter()
    for _ in range(count):
        model.runner.run(model.signature, model.feeds)
    return (time.perf_counter() - start) / count


def unload(key: str) -> None:
    _loaded.pop(key).runner.close()


def peak_memory_bytes() -> int:
    # Linux's getrusage starts from the parent's peak, so the process's own record comes first.
    status = Path("/proc/self/status")
    if status.exists() and (peak := re.search(r"VmHWM:\s*(\d+)", status.read_text())):
        return int(peak[1]) * 1024
    usage = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return usage if sys.platform == "darwin" else usage * 1024
