"""Which change to try next. The cost model proposes; the search's clock decides."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from graphopt.tune.decisions import DECISIONS, Decision, Option, Plan
from graphopt.tune.outcome import Goal

# A later change can turn a loss into a win, so a move gets another, less urgent, chance.
_MAX_ATTEMPTS = 2
_RETRY_DISCOUNT = 0.15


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
        self._attempts: Counter[Move] = Counter()
        self._tried_on: dict[Move, Plan] = {}

    def opening(self) -> Plan:
        """What wins on most models."""
        return {move.decision.name: move.option.choice for move in reversed(self._moves)}

    def ranked(self, plan: Plan, shares: Mapping[str, float]) -> Iterator[tuple[float, Move]]:
        """Each open move, with the share of the time that it may save.

        `shares` is each op type's part of the predicted time, or empty without a prediction.
        """
        for move in self._moves:
            decision, attempts = move.decision, self._attempts[move]
            if attempts >= _MAX_ATTEMPTS or self._tried_on.get(move) is plan:
                continue
            if move.option.choice == plan.get(decision.name, ()) and not move.option.by_site:
                continue
            if decision.ops is None or not shares:
                at_stake = 1.0
            else:
                at_stake = sum(shares.get(op, 0.0) for op in decision.ops)
            yield at_stake * move.option.gain * _RETRY_DISCOUNT**attempts, move

    def mark_tried(self, move: Move, plan: Plan) -> None:
        self._attempts[move] += 1
        self._tried_on[move] = plan
