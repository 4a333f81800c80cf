"""Where a model is loaded and called: in this process, or in a worker."""

import contextlib
import os
import re
import resource
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import psutil

from graphopt.ir import Signature
from graphopt.targets.runner import Arrays, Loader, Runner
from graphopt.tfapi import profiler
from graphopt.tfapi.onednn import is_enabled as is_onednn_enabled
from graphopt.workers.worker import Worker, WorkerDiedError

T = TypeVar("T")

# A later call counts as hung after this many seconds, and that many times the first call.
_PATIENCE = 30
_NAP_SECONDS, _MAX_NAPS = 0.004, 25


class Host:
    """This process, for the models that cannot run in another."""

    _residents: Sequence["Loaded"] = ()

    @property
    def onednn(self) -> bool:
        return is_onednn_enabled()

    def call(self, function: Callable[..., T], *arguments: Any, timeout: float | None = None) -> T:
        return function(*arguments)

    @contextlib.contextmanager
    def opened(self, loader: Loader) -> Iterator[Runner]:
        loaded = Loaded(self, loader)
        resident = next((each for each in self._residents if each.loader == loaded.loader), None)
        if resident is not None:
            self._residents = [each for each in self._residents if each is not resident]
            loaded.take_over(resident)
        loaded.load()
        try:
            yield loaded
        finally:
            if resident is not None:
                resident.take_over(loaded)
            loaded.close()

    @contextlib.contextmanager
    def housing(self, residents: Sequence["Loaded"]) -> Iterator[None]:
        """They move here. The first to open one's loader uses that load, and leaves it loaded."""
        for resident in residents:
            if resident.host is not self:
                resident.close()
                resident.host = self
        self._residents = residents
        try:
            yield
        finally:
            self._residents = ()

    @property
    def process(self) -> object:
        """What holds the loaded models. None while it cannot answer."""
        return self

    def renew_beyond(self, peak_bytes: float) -> None:
        """TensorFlow never frees all of an unloaded model, so a worker is replaced in time."""

    def close(self) -> None:
        pass


class WorkerHost(Host):
    """A worker, and another one when that dies."""

    def __init__(self, onednn: bool | None = None) -> None:
        """By default it has the setting of this process."""
        self._onednn = onednn
        self._is_closed = self._is_used = False
        self._worker = self._started()

    @property
    def onednn(self) -> bool:
        return super().onednn if self._onednn is None else self._onednn

    def call(self, function: Callable[..., T], *arguments: Any, timeout: float | None = None) -> T:
        if not self._worker.is_alive and not self._is_closed:
            self._worker.close()
            self._worker = self._started()
        self._is_used = True
        return self._worker.call(function, *arguments, timeout=timeout)

    @property
    def process(self) -> object:
        return self._worker if self._worker.is_idle else None

    def is_reusable(self, peak_bytes: float) -> bool:
        if self._is_closed or not self._is_used:
            return not self._is_closed
        return self._worker.is_idle and self.call(peak_memory_bytes) < peak_bytes

    def renew_beyond(self, peak_bytes: float) -> None:
        if not self.is_reusable(peak_bytes):
            self._worker.close()

    def close(self) -> None:
        self._is_closed = True
        self._worker.close()

    def _started(self) -> Worker:
        setting = {"TF_ENABLE_ONEDNN_OPTS": "1" if self._onednn else "0"}
        sharing = {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}
        return Worker(sharing if self._onednn is None else sharing | setting)


class Ran(NamedTuple):
    seconds: float
    outputs: Arrays
    compilations: int = 0


class Loaded:
    """A Runner in a host. After a crash, the next call loads the model afresh."""

    def __init__(self, host: Host, loader: Loader) -> None:
        self.host, self.loader = host, replace(loader, path=loader.path.absolute())
        self.load_seconds = 0.0
        self.memory_bytes = 0
        """What its process grew by while it loaded and made its first calls."""
        self._resident_before: int | None = None
        self._key = uuid.uuid4().int  # A worker also loads models of its own accord.
        self._process: object = None
        self._first_seconds: dict[str, float] = {}

    @property
    def is_loaded(self) -> bool:
        return self._process is not None and self._process is self.host.process

    def load(self, timeout: float | None = None) -> None:
        if not self.is_loaded:
            self._resident_before = self.host.call(resident_bytes, timeout=timeout)
            arguments = self._key, self.loader, os.getcwd()
            self.load_seconds = self.host.call(_load, *arguments, timeout=timeout)
            self._process = self.host.process

    def run(self, signature: Signature, feeds: Mapping[str, np.ndarray]) -> Arrays:
        self.load()
        first = self._first_seconds.get(signature.name)
        ran = self.ran(signature, dict(feeds), None if first is None else _PATIENCE * (1 + first))
        self.measure_memory()
        self._first_seconds.setdefault(signature.name, ran.seconds)
        return ran.outputs

    def measure_memory(self) -> None:
        """Once for each load, since other models may follow it into the process."""
        if self._resident_before is not None:
            self.memory_bytes = max(self.host.call(resident_bytes) - self._resident_before, 0)
            self._resident_before = None

    def take_over(self, other: "Loaded") -> None:
        """The model that the other has loaded in the same host, if any, is now this one's."""
        self._key, self._process, other._process = other._key, other._process, None
        self.memory_bytes, self._resident_before = other.memory_bytes, other._resident_before

    def ran(
        self, signature: Signature, feeds: Arrays, timeout: float | None, profiled: bool = False
    ) -> Ran:
        """Only a `profiled` call counts the programs that XLA compiles."""
        self.load(timeout)
        return self.host.call(_run, self._key, signature, feeds, profiled, timeout=timeout)

    def time(self, signature: Signature, calls: Sequence[Arrays], timeout: float | None) -> float:
        """Their mean seconds."""
        self.load(timeout)
        seconds = self.host.call(_time, self._key, signature, calls, timeout=timeout)
        if not self.loader.uses_tensorflow:
            self.host.call(settle)
        return seconds

    def close(self) -> None:
        if self.is_loaded:
            self._process = None
            with contextlib.suppress(WorkerDiedError):
                self.host.call(_close, self._key)


def peak_memory_bytes() -> int:
    # Linux's getrusage starts from the parent's peak, so the process's own record comes first.
    status = Path("/proc/self/status")
    if status.exists() and (peak := re.search(r"VmHWM:\s*(\d+)", status.read_text())):
        return int(peak[1]) * 1024
    usage = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return usage if sys.platform == "darwin" else usage * 1024


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def settle() -> None:
    """A runtime's threads spin on after a call, which would slow whatever is timed next."""
    for _ in range(_MAX_NAPS):
        before = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - before < _NAP_SECONDS / 4:
            return


# The rest runs in the host.
_runners: dict[int, Runner] = {}


def _load(key: int, loader: Loader, folder: str) -> float:
    os.chdir(folder)  # A graph may name a vocabulary by a relative path.
    start = time.perf_counter()
    _runners[key] = loader.load()
    return time.perf_counter() - start


def _run(key: int, signature: Signature, feeds: Arrays, profiled: bool) -> Ran:
    if profiled:
        ran, count = profiler.count_compilations(partial(_run, key, signature, feeds, False))
        return ran._replace(compilations=count)
    start = time.perf_counter()
    outputs = _runners[key].run(signature, feeds)
    return Ran(time.perf_counter() - start, outputs)


def _time(key: int, signature: Signature, calls: Sequence[Arrays]) -> float:
    runner, start = _runners[key], time.perf_counter()
    for feeds in calls:
        runner.run(signature, feeds)
    return (time.perf_counter() - start) / len(calls)


def _close(key: int) -> None:
    _runners.pop(key).close()
