"""Which change to try next. The cost model proposes; the search's clock decides."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from graphopt.search.decisions import DECISIONS, Decision, Option, Plan
from graphopt.search.outcome import Goal

# A large gain elsewhere can turn a narrow loss into a win, so such a move gets another chance.
_RETRY_AFTER_GAIN = 1.1
_RETRY_ABOVE = 0.9
_RETRY_DISCOUNT = 0.3


@dataclass(frozen=True)
class Move:
    decision: Decision
    option: Option

    def describe(self, plan: Plan) -> str:
        if self.option.passes:
            return self.option.passes + (" where it wins" if self.option.by_site else "")
        return "without " + " ".join(spec.name for spec in plan.get(self.decision.name, ()))


class Agenda:
    def __init__(self, goal: Goal, target: str) -> None:
        self._moves = [
            Move(decision, option)
            for decision in DECISIONS
            for option in decision.options
            if target in decision.targets
            and option.is_allowed(goal.trainable_only, goal.allow_approximate)
        ]
        self._reconsidered: set[Move] = set()
        # For each move tried, the speed-up of the lane from which it is worth another try.
        self._retry_from: dict[Move, float] = {}

    def opening(self) -> Plan:
        """What wins on most models."""
        return {move.decision.name: move.option.choice for move in reversed(self._moves)}

    def ranked(
        self, plan: Plan, speed_up: float, shares: Mapping[str, float]
    ) -> Iterator[tuple[float, Move]]:
        """Each open move, with the share of the time that it may save.

        `shares` is each op type's part of the predicted time, or empty without a prediction.
        """
        for move in self._moves:
            decision = move.decision
            if speed_up < self._retry_from.get(move, 0):
                continue
            if move.option.choice == plan.get(decision.name, ()) and not move.option.by_site:
                continue
            if decision.ops is None or not shares:
                at_stake = 1.0
            else:
                at_stake = sum(shares.get(op, 0.0) for op in decision.ops)
            yield (
                at_stake * move.option.gain * (_RETRY_DISCOUNT if move in self._retry_from else 1),
                move,
            )

    def close(self, move: Move) -> None:
        self._retry_from[move] = math.inf

    def reconsider(self, move: Move, speed_up: float, gain: float) -> None:
        """`gain` is what the move measured, and `speed_up` the lane's afterwards."""
        if gain > _RETRY_ABOVE and move not in self._reconsidered:
            self._reconsidered.add(move)
            self._retry_from[move] = speed_up * _RETRY_AFTER_GAIN
