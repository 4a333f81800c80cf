"""What a search asks of the kind of model that it tunes."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Generic

from graphopt.errors import GraphoptError
from graphopt.measure.timing.arena import Arena, Entrant
from graphopt.measure.timing.footprint import Footprint
from graphopt.measure.timing.paired import SpeedUp
from graphopt.measure.verification.results import Verification
from graphopt.pipelines.plans import Plan, passes_of
from graphopt.rewriting.options import PassSpec
from graphopt.search.drafts import Draft, Drafts, M
from graphopt.search.memory import Memory
from graphopt.targets import Target


@dataclass(eq=False)
class Candidate(Generic[M]):
    draft: Draft[M]
    target: Target
    plan: Plan = field(default_factory=dict)
    speed_up: float = 1.0
    """Over the original."""
    elsewhere: float | None = 1.0
    """The same at a second batch size. None for one that has escaped that check."""
    footprint: Footprint | None = None
    """None for a live function."""
    compiles: bool = False
    is_confined: bool = False
    """Whether any shape that was not timed runs as in the original."""
    flaw: str = ""
    """Why it is the result only if nothing else works, however fast it is."""


class Evaluator(ABC, Generic[M]):
    """A method raises whatever keeps a candidate from working."""

    arena: Arena
    drafts: Drafts[M]
    stock: Candidate[M]
    entrants: dict[Candidate[M], Entrant]
    tries_yardsticks = False

    @abstractmethod
    def enter(self, candidate: Candidate[M], meanwhile: Callable[[], None]) -> None:
        """Load it, check its outputs quickly, and give it an entrant."""

    @abstractmethod
    def verify(self, candidate: Candidate[M]) -> Verification: ...

    @abstractmethod
    def confirm(self, winner: Candidate[M], seconds: float) -> tuple[Verification, SpeedUp]:
        """Verify it, and race it afresh, since the races that chose it flatter it."""

    def candidate(self, plan: Plan, target: Target) -> Candidate[M]:
        return Candidate(self.drafts.build(passes_of(plan)), target, plan)

    def discard(self, candidate: Candidate[M]) -> None:
        if (entrant := self.entrants.pop(candidate, None)) is not None:
            entrant.leave()

    def culprit(
        self, failed: Candidate[M], sound: Draft[M] | None, check: Callable[[Candidate[M]], object]
    ) -> PassSpec | None:
        """The first pass of `failed` after which `check` raises, if a pass is to blame.

        The passes of `sound` are above suspicion. Without it, even the original may fail.
        """
        passes = failed.draft.passes

        def fails(count: int) -> bool:
            candidate = Candidate(self.drafts.build(passes[:count]), failed.target)
            try:
                check(candidate)
            except GraphoptError:
                return True
            finally:
                self.discard(candidate)
            return False

        known = sound.passes if sound else ()
        counts = [n for n, spec in enumerate(passes, 1) if spec not in known]
        if not counts or (sound is None and fails(0)):
            return None
        return passes[counts[bisect_left(counts[:-1], True, key=fails)] - 1]

    def finishing_seconds(self, winner: Candidate[M]) -> float:
        return 0.0

    def gain_elsewhere(self, holder: Candidate[M], challenger: Candidate[M]) -> float:
        """At a second batch size. 1 where there is none to time."""
        return 1.0

    def memory(self) -> Memory:
        """What earlier searches of this model have measured."""
        return Memory()

    def shape_branch(self) -> PassSpec | None:
        """The pass that keeps compiled code from the shapes that are not timed, if one is due."""
        return None

    def narrowed(self, spec: PassSpec, before: Draft[M], deadline: float) -> PassSpec | None:
        """`spec` for the sites of `before` that gain. None when no site is known to."""
        return None

    def shares(self, draft: Draft[M]) -> Mapping[str, float]:
        """Each op type's part of the predicted time, or empty without a prediction."""
        return {}
