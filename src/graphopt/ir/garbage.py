"""Keeps Python's cycle collector from making work on a large graph superlinear."""

import contextlib
import gc
from collections.abc import Iterator

_ALLOCATIONS_BETWEEN_COLLECTIONS = 1_000_000


@contextlib.contextmanager
def collected_rarely() -> Iterator[None]:
    """A graph is millions of small objects that all stay alive, so scanning them finds nothing."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
