"""What a pass declares about its place among the others. Every pipeline follows from that."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Stage: TypeAlias = Literal[
    "open", "tidy", "port", "merge", "loops", "spell", "fold", "rewrite", "layout", "store",
    "compile", "respell", "lower", "clean", "finish",
]  # fmt: skip
"""In the order in which they run."""


@dataclass(frozen=True)
class Stake:
    """A further reason for a Try, with the meanings of its fields."""

    gain: float
    ops: Set[str] | None = field(repr=False)
    onednn_gain: float | None = None


@dataclass(frozen=True)
class Try:
    """One way to run a pass that is worth timing."""

    gain: float
    """The share of the time at stake that it typically saves. It only orders the trials."""
    options: str = ""
    """Such as `layout=transposed`."""
    needs: Sequence[str] = ()
    """Passes that run just before it, and are kept or dropped with it."""
    usual: bool = False
    """Whether it wins on most models. A search starts with the usual way that gains most."""
    by_site: bool = False
    """Whether each kind of site is timed on its own, and kept only where it wins."""
    alone: str = ""
    """If set, it is tried only on the original, as a yardstick of this name."""
    how: str = ""
    """What the option means, in words that follow those of the pass."""
    onednn_gain: float | None = None
    """In place of `gain` where oneDNN is on."""
    ops: Set[str] | None = field(default=None, repr=False)  # A search's memory is keyed by repr.
    """In place of those of the pass."""
    room: str = ""
    """The option that is set to as many bytes of constants as the first call has time for."""
    also: Stake | None = None
    """What it gains on other ops, if that is more."""


@dataclass(frozen=True)
class Place:
    stage: Stage
    tries: Sequence[Try] = ()
    ops: Set[str] | None = None
    """The op types whose time is at stake; None for all."""
    serves: Literal["tensorflow", "any", "export"] = "tensorflow"
    """Whose kernels gain. `export` is any runtime's, so surely that exports apply it untimed."""
    after: Sequence[str] = ()
    """Passes that come first wherever both run, whatever their stage."""
    again: Stage | None = None
    """A later stage in which an export runs it once more."""
    doubt: float = 0.0
    """What leaving out a usual pass may gain."""
    foreseen: bool = True
    """Whether the cost model sees what it gains, so that `cost` tries it for its advice."""
    does: str = ""
    """A few plain words for a search's report, which otherwise gives the pass's name."""
    hinders_xla: bool = False
    """Whether a search leaves it out of the candidates that compile."""


UNDECLARED = Place("rewrite", [Try(0.2)], serves="any")
"""Somebody has registered the pass to have it used, so it is tried early."""
