"""Runs models in two worker processes, one with oneDNN on and one with it off.

TensorFlow reads that setting once, and a bad graph can abort the process that runs it.
"""

import atexit
import contextlib
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from graphopt.ir import Signature
from graphopt.limits import MIB
from graphopt.measure.stopwatch import peak_memory_bytes
from graphopt.measure.worker import Worker, WorkerDiedError
from graphopt.runtimes import Arrays, Runner, Target, extensions, load_runner
from graphopt.runtimes import opened as opened_here
from graphopt.tfapi import onednn
from graphopt.tfapi.op_registry import registered_op

A = TypeVar("A")
B = TypeVar("B")

# Importing TensorFlow takes seconds, so the workers wait this long for another check.
_IDLE_SECONDS = 60
# TensorFlow never frees all of an unloaded model.
_REUSED_UP_TO_BYTES = 2048 * MIB
# A later call counts as hung after this many seconds, and that many times the first call.
_PATIENCE = 30
_keys = itertools.count()


class Host:
    """This process, for the models that cannot run in another."""

    onednn: bool | None = None
    """None when the setting is not graphopt's choice."""

    def opened(self, target: Target) -> contextlib.AbstractContextManager[Runner]:
        return opened_here(target)


class WorkerHost(Host):
    """A worker, and another one when that dies."""

    def __init__(self, with_onednn: bool) -> None:
        self.onednn = with_onednn
        self._is_closed = False
        self._worker = self._started()
        self._is_used = False

    @property
    def worker(self) -> Worker:
        if not self._worker.is_alive and not self._is_closed:
            self._worker.close()
            self._worker = self._started()
        self._is_used = True
        return self._worker

    def opened(self, target: Target) -> contextlib.AbstractContextManager[Runner]:
        return contextlib.closing(_Remote(self, target))

    def is_reusable(self) -> bool:
        if self._is_closed or not self._is_used:
            return not self._is_closed
        return self._worker.is_idle and self._worker.call(peak_memory_bytes) < _REUSED_UP_TO_BYTES

    def close(self) -> None:
        self._is_closed = True
        self._worker.close()

    def _started(self) -> Worker:
        setting = "1" if self.onednn else "0"
        return Worker({"TF_ENABLE_ONEDNN_OPTS": setting, "TF_FORCE_GPU_ALLOW_GROWTH": "true"})


class Hosts:
    def __init__(self) -> None:
        self.surroundings = _surroundings()
        self._off, self._on = WorkerHost(False), WorkerHost(True)

    @property
    def pair(self) -> tuple[WorkerHost, WorkerHost]:
        """The one with this process's own setting comes first."""
        return (self._on, self._off) if onednn.is_enabled() else (self._off, self._on)

    def lack(self, ops: Iterable[str]) -> list[str]:
        """The ops that this process has registered by itself, and a worker has not."""
        return self._off.worker.call(_unregistered, [op for op in ops if registered_op(op)])

    def both(self, first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
        """Each of the two should use another host."""
        with ThreadPoolExecutor(1) as pool:
            other = pool.submit(second)
            try:
                return first(), other.result()
            except (KeyboardInterrupt, SystemExit):
                self.close()  # The thread waits for its worker, which may never answer.
                raise

    def is_reusable(self) -> bool:
        return self._off.is_reusable() and self._on.is_reusable()

    def close(self) -> None:
        self._off.close()
        self._on.close()


_idle: dict[Hosts, threading.Timer] = {}
_idle_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


@contextlib.contextmanager
def borrowed() -> Iterator[Hosts]:
    with _idle_lock:
        hosts = next((each for each in _idle if each.surroundings == _surroundings()), None)
        if hosts is not None:
            _idle.pop(hosts).cancel()
    hosts = hosts or Hosts()
    try:
        yield hosts
    except (KeyboardInterrupt, SystemExit):
        hosts.close()
        raise
    finally:
        _give_back(hosts)


def warm_up() -> None:
    """Lets the workers import TensorFlow while this process does the same."""
    with borrowed():
        pass


def _give_back(hosts: Hosts) -> None:
    if not hosts.is_reusable():
        hosts.close()
        return
    with _idle_lock:
        _idle[hosts] = timer = threading.Timer(_IDLE_SECONDS, _dismiss, [hosts])
        timer.daemon = True
        timer.start()


def _dismiss(hosts: Hosts) -> None:
    with _idle_lock:
        if _idle.pop(hosts, None) is not None:
            hosts.close()


@atexit.register
def _dismiss_all() -> None:
    for hosts in list(_idle):
        _dismiss(hosts)


def _surroundings() -> object:
    """What a worker takes over when it starts."""
    settings = {k: v for k, v in os.environ.items() if k.startswith(("TF_", "XLA_", "CUDA_"))}
    loaded = [*extensions.LOADED_LIBRARIES, *extensions.LOADED_MODULES]
    return settings, loaded


class _Remote:
    """A Runner in a worker. After a crash, the next call loads the model afresh."""

    def __init__(self, host: WorkerHost, target: Target) -> None:
        self._host, self._key = host, next(_keys)
        self._target = Target(target.path.absolute(), target.runtime, target.tags)
        self._worker: Worker | None = None
        self._first_seconds: dict[str, float] = {}
        self._loaded()

    def run(self, signature: Signature, feeds: Mapping[str, np.ndarray]) -> Arrays:
        worker, first = self._loaded(), self._first_seconds.get(signature.name)
        timeout = None if first is None else _PATIENCE * (1 + first)
        start = time.monotonic()
        outputs = worker.call(_run, self._key, signature, dict(feeds), timeout=timeout)
        self._first_seconds.setdefault(signature.name, time.monotonic() - start)
        return outputs

    def close(self) -> None:
        if self._worker is not None and self._worker.is_idle:
            with contextlib.suppress(WorkerDiedError):
                self._worker.call(_close, self._key)

    def _loaded(self) -> Worker:
        if self._worker is None or not self._worker.is_alive:
            worker = self._host.worker
            worker.call(_load, self._key, self._target, os.getcwd())
            self._worker = worker
        return self._worker


_runners: dict[int, Runner] = {}


def _load(key: int, target: Target, folder: str) -> None:
    os.chdir(folder)  # A graph may name a vocabulary by a relative path.
    _runners[key] = load_runner(target)


def _run(key: int, signature: Signature, feeds: Arrays) -> Arrays:
    return _runners[key].run(signature, feeds)


def _close(key: int) -> None:
    _runners.pop(key).close()


def _unregistered(ops: list[str]) -> list[str]:
    return [op for op in ops if registered_op(op) is None]
