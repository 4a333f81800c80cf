"""What searches of one model have measured on this machine, so that the next one goes on."""

import contextlib
import hashlib
import json
import math
import os
from dataclasses import dataclass, field
from pathlib import Path

from graphopt.cost import host
from graphopt.documents import read_document
from graphopt.errors import InputError
from graphopt.formats import atomic
from graphopt.pipelines.plans import Plan
from graphopt.rewriting.options import PassSpec
from graphopt.tfapi.lazy import tf
from graphopt.version import __version__

_FORMAT, _VERSION = "graphopt-search", 1


@dataclass
class Memory:
    """It only spares trials: whatever a search writes, it has verified and timed itself."""

    path: Path | None = None
    plans: dict[str, Plan] = field(default_factory=dict)
    """The best so far, for each runtime."""
    decided: dict[str, list[str]] = field(default_factory=dict)
    """The moves that need no further trial, for each runtime."""
    sites: dict[str, float] = field(default_factory=dict)
    """The speed-up of each kind of site that was timed alone."""
    standings: dict[str, float] = field(default_factory=dict)
    """The speed-up of each runtime that has been tried."""

    @classmethod
    def of(cls, graph: bytes, circumstances: object, afresh: bool) -> "Memory":
        """A file that cannot be read counts as none."""
        where = repr((circumstances, host.description(), tf.__version__, __version__))
        name = hashlib.sha256(graph + where.encode()).hexdigest()[:32]
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        path = Path(home, "graphopt", "searches", f"{name}.json")
        with contextlib.suppress(InputError, LookupError, TypeError, ValueError, AttributeError):
            return cls(path) if afresh else cls._read(path)
        return cls(path)

    @classmethod
    def _read(cls, path: Path) -> "Memory":
        stored = read_document(path, "search", _FORMAT, _VERSION, "")
        plans: dict[str, Plan] = {
            lane: {name: tuple(map(PassSpec.parse, specs)) for name, specs in plan.items()}
            for lane, plan in stored["plans"].items()
        }
        decided = {lane: list(moves) for lane, moves in stored["decided"].items()}
        gains = ({k: float(v) for k, v in stored[part].items()} for part in ("sites", "standings"))
        return cls(path, plans, decided, *gains)

    def turn_of(self, lane: str) -> tuple[bool, float]:
        """The winner comes first, then the runtimes that were not reached, then the rest."""
        standing = self.standings.get(lane, math.inf)
        return standing != max(self.standings.values(), default=None), -standing

    def forget(self) -> None:
        self.plans, self.decided, self.standings = {}, {}, {}
        self.save()

    def save(self) -> None:
        """A home that cannot be written costs only the next run's head start."""
        plans = {
            lane: {name: list(map(str, choice)) for name, choice in plan.items()}
            for lane, plan in self.plans.items()
        }
        known = {"plans": plans, "decided": self.decided, "sites": self.sites}
        known["standings"] = self.standings
        with contextlib.suppress(InputError):
            if self.path is not None:
                text = json.dumps({"format": _FORMAT, "version": _VERSION, **known})
                atomic.write_text(self.path, text)
