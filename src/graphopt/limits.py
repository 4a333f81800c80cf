"""Bounds that keep a broken or enormous model from exhausting the machine."""

import math
import os
import time

MIB = 1 << 20

MAX_NESTING = 100
"""Levels of calls, branches and loops inside one another."""

MAX_CONSTANT_BYTES = 2048 * MIB
"""Size of one constant once its repeated value is written out."""

MAX_FOLDED_BYTES = 256 * MIB
"""Size of a constant that folding may read or create."""

MAX_INLINED_NODES = 1_000_000
"""Nodes that one call may expand to."""

MAX_PROTO_BYTES = 2048 * MIB - 1
"""Size of a serialised graph; protobuf cannot go beyond it."""


def usable_cores() -> int:
    """The runtimes' own defaults are one core, or those of the host outside a container."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def seconds_until(deadline: float | None) -> float | None:
    """As a timeout: none for no deadline or an infinite one, and a moment for one that is past."""
    return (
        None if deadline is None or deadline == math.inf else max(deadline - time.monotonic(), 0.5)
    )
