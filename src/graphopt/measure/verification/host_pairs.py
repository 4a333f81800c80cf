"""Two workers for verification, one with oneDNN on and one with it off.

TensorFlow reads that setting once, and a bad graph can abort the process that runs it.
"""

import atexit
import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import wait
from contextvars import ContextVar
from typing import TypeVar

from graphopt.limits import MIB
from graphopt.measure.hosts import Host, WorkerHost
from graphopt.tfapi import onednn
from graphopt.tfapi.registries import registered_op
from graphopt.workers import conditions, deadlines, extensions

A = TypeVar("A")
B = TypeVar("B")
# Importing TensorFlow takes seconds, so the workers wait this long for another check.
_IDLE_SECONDS = 60
_REUSED_UP_TO_BYTES = 2048 * MIB


class Hosts:
    def __init__(self) -> None:
        self.surroundings = _surroundings()
        self._off, self._on = WorkerHost(onednn=False), WorkerHost(onednn=True)
        self._stand_in: Host | None = None

    @property
    def pair(self) -> tuple[Host, Host]:
        """The one with this process's own setting comes first."""
        own, other = (self._on, self._off) if onednn.is_enabled() else (self._off, self._on)
        return self._stand_in or own, other

    @contextlib.contextmanager
    def standing_in(self, host: Host | None) -> Iterator[None]:
        """A worker that has this process's own setting takes the first one's place."""
        self._stand_in = host
        try:
            yield
        finally:
            self._stand_in = None

    def wait(self) -> None:
        """Until both have imported TensorFlow."""
        for host in self.pair:
            host.call(os.getpid)

    def lack(self, ops: Iterable[str]) -> list[str]:
        """The ops that this process has registered by itself, and a worker has not."""
        return self._off.call(_unregistered, [op for op in ops if registered_op(op)])

    def both(self, first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
        """Each of the two should use another host."""
        other = deadlines.started(second)
        try:
            return first(), other.result()
        except Exception:
            wait([other])  # Its host is free for the next caller only then.
            raise

    def is_reusable(self) -> bool:
        return all(host.is_reusable(_REUSED_UP_TO_BYTES) for host in (self._off, self._on))

    def close(self) -> None:
        self._off.close()
        self._on.close()


_idle: dict[Hosts, threading.Timer] = {}
_idle_lock = threading.Lock()
_borrowed: ContextVar[Hosts | None] = ContextVar("borrowed", default=None)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


@contextlib.contextmanager
def borrowed() -> Iterator[Hosts]:
    """The same pair, within another such block."""
    if (hosts := _borrowed.get()) is not None:
        yield hosts
        return
    with _idle_lock:
        hosts = next((each for each in _idle if each.surroundings == _surroundings()), None)
        if hosts is not None:
            _idle.pop(hosts).cancel()
    hosts = hosts or Hosts()
    token = _borrowed.set(hosts)
    try:
        yield hosts
    except (KeyboardInterrupt, SystemExit):
        hosts.close()
        raise
    finally:
        _borrowed.reset(token)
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
    return settings, loaded, conditions.current().on == "cpu"


def _unregistered(ops: list[str]) -> list[str]:
    return [op for op in ops if registered_op(op) is None]
