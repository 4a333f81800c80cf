"""Makes Ctrl-C and `kill` work at any moment."""

import os
import signal
import socket
import sys
import threading
from typing import NoReturn

_GRACE_SECONDS = 2
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def stop_on_signals() -> None:
    """A signal becomes an exception, which removes unfinished outputs and workers on its way out.

    Python raises it only once the running TensorFlow call returns, and a model's loop may never
    do that. A thread then ends the process.
    """
    raised = threading.Event()

    def raise_exit(number: int, _frame: object) -> NoReturn:
        raised.set()
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    for number in _SIGNALS:
        signal.signal(number, raise_exit)
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())
    threading.Thread(target=_exit_if_stuck, args=(receiver, raised), daemon=True).start()


def _exit_if_stuck(receiver: socket.socket, raised: threading.Event) -> None:
    while (number := receiver.recv(1)[0]) not in _SIGNALS:
        pass
    if not raised.wait(_GRACE_SECONDS):
        if atomic := sys.modules.get("graphopt.formats.atomic"):
            atomic.discard_unfinished()
        os._exit(128 + number)
