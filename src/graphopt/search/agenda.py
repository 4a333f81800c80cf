"""Which change to try next. The cost model proposes; the search's clock decides."""

import math
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace

from graphopt.pipelines.plans import Move, Plan, behind_branch, least_plan, moves_for
from graphopt.rewriting.options import PassSpec
from graphopt.rewriting.place import Try
from graphopt.search.outcome import Goal
from graphopt.targets import Target

# A large gain elsewhere can turn a narrow loss into a win, so such a move gets another chance.
_RETRY_AFTER_GAIN = 1.1
_RETRY_ABOVE = 0.9
_RETRY_DISCOUNT = 0.3
_TAKING_BACK = 0.001
"""What leaving out a pass may gain that the search has itself kept."""


class Agenda:
    def __init__(self, goal: Goal, target: Target) -> None:
        offered = list(moves_for(target, goal.trainable_only, goal.allow_approximate))
        self.yardsticks = [move for move in offered if move.way.alone]
        self._moves = [move for move in offered if not move.way.alone]
        by_gain = sorted(self._moves, key=lambda move: move.stake({}))
        usual = {move.name: move.choice for move in by_gain if move.way.usual}
        self.opening: Plan = {**least_plan(target), **usual}
        for name, move in {move.name: move for move in self._moves}.items():
            place = move.definition.place
            doubt = place.doubt if name in self.opening else _TAKING_BACK
            if not (target.converts and place.serves == "export"):  # A conversion applies it.
                self._moves.append(replace(move, way=Try(doubt), choice=()))
        self._reconsidered: set[Move] = set()
        # For each move tried, the speed-up of the lane from which it is worth another try.
        self._retry_from: dict[Move, float] = {}

    def compile_behind(self, branch: PassSpec) -> None:
        """From now on, compiling and all that it needs change only the branch's own copy."""

        def behind(move: Move) -> Move:
            if not move.compiles:
                return move
            return replace(move, choice=behind_branch(move.choice, branch), title=str(move))

        self._moves, self.yardsticks = [*map(behind, self._moves)], [*map(behind, self.yardsticks)]

    def ranked(
        self, plan: Plan, speed_up: float, shares: Mapping[str, float]
    ) -> Iterator[tuple[float, Move]]:
        """Each open move, with the share of the time that it may save.

        `shares` is each op type's part of the predicted time, or empty without a prediction.
        That of `While` is all that loops repeat.
        """
        is_compiled = any(move.compiles and plan.get(move.name) for move in self._moves)
        for move in self._moves:
            if is_compiled and move.definition.place.hinders_xla:
                continue
            is_made = move.choice == plan.get(move.name, ()) and not move.way.by_site
            if not is_made and speed_up >= self._retry_from.get(move, 0):
                discount = _RETRY_DISCOUNT if move in self._retry_from else 1
                yield move.stake(shares, is_compiled) * discount, move

    def close_named(self, names: Container[str]) -> int:
        """Returns how many it has closed."""
        named = [move for move in (*self._moves, *self.yardsticks) if str(move) in names]
        for move in named:
            self.close(move)
        self.yardsticks = [move for move in self.yardsticks if move not in named]
        return len(named)

    def close(self, move: Move) -> None:
        self._retry_from[move] = math.inf

    def reconsider(self, move: Move, speed_up: float, gain: float) -> None:
        """`gain` is what the move measured, and `speed_up` the lane's afterwards."""
        if gain > _RETRY_ABOVE and move not in self._reconsidered:
            self._reconsidered.add(move)
            self._retry_from[move] = speed_up * _RETRY_AFTER_GAIN
