"""Where a model is loaded and called: in this process, or in a worker."""

import contextlib
import glob
import os
import re
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import psutil

from graphopt.errors import HungError, WorkerDiedError
from graphopt.ir import Signature
from graphopt.measure.timing.footprint import bytes_at
from graphopt.targets.runner import Arrays, Loader, Runner, shapes_of
from graphopt.tfapi import profiler
from graphopt.tfapi.lazy import tf
from graphopt.tfapi.onednn import is_enabled as is_onednn_enabled
from graphopt.workers import conditions
from graphopt.workers.deadlines import within
from graphopt.workers.worker import Worker

T = TypeVar("T")

_LATER_CALLS = 30
"""A later call counts as hung once it takes this many times the first, and some seconds more."""
_NAP_SECONDS, _MAX_NAPS = 0.004, 25


class Patience(NamedTuple):
    """How long a model may take beyond what its first call suggests."""

    spare_seconds: float = 30
    """For a later call, which may be the one that compiles."""
    repeat_seconds: float = 30
    """In its place, at shapes that the model has met."""
    awaits_compiler: bool = False


USUAL = Patience()
FOLLOWING = Patience(awaits_compiler=True)
"""For calls that another model has finished."""
PROBING = Patience(repeat_seconds=5)
"""For made-up values, where giving up costs only their coverage."""


class Host:
    """This process, for the models that cannot run in another."""

    _residents: Sequence["Loaded"] = ()

    def __init__(self, has_deadlines: bool = True) -> None:
        """A deadline moves a call to a new thread, without the caller's scopes and warm caches."""
        self.has_deadlines = has_deadlines

    @property
    def onednn(self) -> bool:
        return is_onednn_enabled()

    def call(self, function: Callable[..., T], *arguments: Any, timeout: float | None = None) -> T:
        def placed() -> T:
            is_pinned = conditions.current().on == "cpu"
            with tf.device("CPU:0") if is_pinned else contextlib.nullcontext():
                return function(*arguments)

        return within(timeout if self.has_deadlines else None, placed)

    @contextlib.contextmanager
    def opened(self, loader: Loader, patience: Patience = USUAL) -> Iterator[Runner]:
        loaded = Loaded(self, loader, patience)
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

    def __init__(self, onednn: bool | None = None, allows_tf32: bool = False) -> None:
        """By default it has this process's setting of oneDNN."""
        super().__init__()
        self._onednn, self._allows_tf32 = onednn, allows_tf32
        self._replacing = threading.Lock()
        self._is_closed = self._is_used = False
        self._worker = self._started()

    @property
    def onednn(self) -> bool:
        return super().onednn if self._onednn is None else self._onednn

    def call(self, function: Callable[..., T], *arguments: Any, timeout: float | None = None) -> T:
        with self._replacing:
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
        with self._replacing:
            self._is_closed = True
            self._worker.close()

    def _started(self) -> Worker:
        setting = {"TF_ENABLE_ONEDNN_OPTS": "1" if self._onednn else "0"}
        return Worker({} if self._onednn is None else setting, allows_tf32=self._allows_tf32)


class Ran(NamedTuple):
    seconds: float
    outputs: Arrays
    compilations: int = 0


class Loaded:
    """A Runner in a host. After a crash, the next call loads the model afresh."""

    def __init__(self, host: Host, loader: Loader, patience: Patience = USUAL) -> None:
        self.patience = patience
        self.host, self.loader = host, replace(loader, path=loader.path.absolute())
        self.load_seconds = 0.0
        self.memory_bytes = 0
        """What its process grew by while it loaded and made its first calls."""
        self._resident_before: int | None = None
        self._key = uuid.uuid4().int  # A worker also loads models of its own accord.
        self._process: object = None
        self._first_seconds: dict[tuple[str, object], float] = {}
        self._last_seconds = 0.0

    @property
    def is_loaded(self) -> bool:
        return self._process is not None and self._process is self.host.process

    def load(self, timeout: float | None = None) -> None:
        if not self.is_loaded:
            timeout = timeout or conditions.current().compile_seconds(self._file_bytes)
            self._resident_before = self._call("Loading", timeout, resident_bytes)
            arguments = self._key, self.loader, os.getcwd()
            self.load_seconds = self._call("Loading", timeout, _load, *arguments)
            self._process = self.host.process

    def run(self, signature: Signature, feeds: Mapping[str, np.ndarray]) -> Arrays:
        self.load()
        ran = self.ran(signature, dict(feeds), self._later_seconds(signature, feeds))
        self.measure_memory()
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
        self._first_seconds = other._first_seconds

    def ran(
        self, signature: Signature, feeds: Arrays, timeout: float | None, profiled: bool = False
    ) -> Ran:
        """Only a `profiled` call counts the programs that XLA compiles."""
        self.load(timeout)
        timeout = timeout or self.call_seconds
        ran = self._call("A call", timeout, _run, self._key, signature, feeds, profiled)
        self._last_seconds = ran.seconds
        self._first_seconds.setdefault((signature.name, shapes_of(feeds)), ran.seconds)
        return ran

    def time(self, signature: Signature, calls: Sequence[Arrays], timeout: float | None) -> float:
        """Their mean seconds."""
        self.load(timeout)
        timeout = timeout or self.call_seconds + 3 * len(calls) * self._last_seconds
        seconds = self._call("A call", timeout, _time, self._key, signature, calls)
        if not self.loader.uses_tensorflow:
            self.host.call(settle)
        return seconds

    def beside(self, calls: int, function: Callable[..., T], *arguments: Any) -> T:
        """Runs a function in the host that loads the model anew, and calls it that often."""
        loading = conditions.current().compile_seconds(self._file_bytes)
        timeout = loading + 3 * calls * self._last_seconds
        return self._call("A call", timeout, function, self.loader, *arguments)

    def close(self) -> None:
        if self.is_loaded:
            self._process = None
            with contextlib.suppress(WorkerDiedError):
                self.host.call(_close, self._key)

    @property
    def call_seconds(self) -> float:
        now = conditions.current()
        if self.patience.awaits_compiler:
            return now.compile_seconds(self._file_bytes)
        return now.call_seconds(self._file_bytes)

    def _later_seconds(self, signature: Signature, feeds: Mapping[str, np.ndarray]) -> float | None:
        """None for the signature's first call."""
        met = {key[1]: s for key, s in self._first_seconds.items() if key[0] == signature.name}
        if not met:
            return None
        patience, given = self.patience, conditions.current().timeout
        spare = patience.repeat_seconds if shapes_of(feeds) in met else patience.spare_seconds
        return _LATER_CALLS * next(iter(met.values())) + max(spare, given or 0)

    @cached_property
    def _file_bytes(self) -> int:
        """A file may keep its weights in another of the same stem."""
        path = self.loader.path
        if not self.host.has_deadlines:
            return 0
        parts = path.parent.glob(f"{glob.escape(path.stem)}.*") if path.is_file() else ()
        return sum(map(bytes_at, {path, *parts}))

    def _call(self, what: str, timeout: float, function: Callable[..., T], *arguments: Any) -> T:
        try:
            return self.host.call(function, *arguments, timeout=timeout)
        except HungError:
            raise HungError(
                f"{what} did not finish within the --timeout of {timeout:.3g} s"
            ) from None


def peak_memory_bytes() -> int:
    """Each system keeps that record in another place."""
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    status = Path("/proc/self/status")
    if status.exists() and (peak := re.search(rb"VmHWM:\s*(\d+)", status.read_bytes())):
        return int(peak[1]) * 1024
    memory = psutil.Process().memory_info()
    return int(getattr(memory, "peak_wset", memory.rss))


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
