"""Makes Ctrl-C and `kill` work at any moment."""

import os
import signal
import socket
import sys
import threading
import time
from typing import NoReturn

_GRACE_SECONDS = 0.8
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def stop_on_signals() -> None:
    """A signal becomes an exception, which removes unfinished outputs and workers on its way out.

    Python raises it only once the running TensorFlow call returns, and a library may swallow it.
    A thread then ends the process.
    """

    def raise_exit(number: int, _frame: object) -> NoReturn:
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    for number in _SIGNALS:
        signal.signal(number, raise_exit)
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())
    threading.Thread(target=_exit_if_stuck, args=[receiver], daemon=True).start()


def exit_now(status: int) -> NoReturn:
    """Python's own exit would wait for TensorFlow, which may be in a loop that never ends."""
    try:
        if worker := sys.modules.get("graphopt.workers.worker"):
            worker.kill_descendants(os.getpid())
        if scratch := sys.modules.get("graphopt.scratch"):
            scratch.release_all()
    finally:
        os._exit(status)


def _exit_if_stuck(receiver: socket.socket) -> None:
    while (number := receiver.recv(1)[0]) not in _SIGNALS:
        pass
    time.sleep(_GRACE_SECONDS)
    exit_now(128 + number)
