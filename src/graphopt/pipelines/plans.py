"""Which passes a search or an export considers, and their order, from what each declares."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias, get_args

import networkx as nx

from graphopt.errors import PassError
from graphopt.pipelines.catalogue import catalogue, find_pass
from graphopt.rewriting.options import PassSpec
from graphopt.rewriting.place import Stage, Stake, Try
from graphopt.rewriting.registry import TIMED_ONLY, Pass
from graphopt.targets import Target
from graphopt.tfapi import onednn

Choice: TypeAlias = tuple[PassSpec, ...]
"""A pass with its options, behind those that it needs. Empty where it is left out."""
Plan: TypeAlias = Mapping[str, Choice]
"""By the name of the pass."""

_NEEDED = ""
"""The key of the passes that a target cannot do without. They run first."""

_STAGES = get_args(Stage)


@dataclass(frozen=True, eq=False)
class Move:
    definition: Pass
    way: Try
    choice: Choice
    title: str = ""
    """In place of its passes, where those say more than a reader needs."""

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def compiles(self) -> bool:
        return self.definition.place.stage == "compile" and bool(self.choice)

    def made_on(self, plan: Plan, choice: Choice) -> Plan:
        """`choice` is its own, or that narrowed to some sites."""
        gone = {n for n in plan if self.compiles and n and find_pass(n).place.hinders_xla}
        return {name: c for name, c in plan.items() if name not in gone} | {self.name: choice}

    def __str__(self) -> str:
        passes = " ".join(map(str, self.choice)) or f"without {self.name}"
        room = f",{self.way.room}=..." if self.way.room else ""
        where = " where it wins" if self.way.by_site else ""
        return self.title or self.way.alone or passes + room + where

    def stake(self, shares: Mapping[str, float], is_compiled: bool = False) -> float:
        """The share of a call that it may save, given that of each op type, if any is known."""

        def saving(stake: Try | Stake) -> float:
            ops = stake.ops or self.definition.place.ops
            share = sum(shares.get(op, 0.0) for op in ops) if ops and shares else 1
            return _typical_gain(stake, is_compiled) * share

        return max(map(saving, [self.way, self.way.also or self.way]))


def _typical_gain(stake: Try | Stake, is_compiled: bool) -> float:
    """Compiled code does not use oneDNN's ops, so nothing gains more there for its sake."""
    if stake.onednn_gain is None or not onednn.is_enabled():
        return stake.gain
    return min(stake.gain, stake.onednn_gain) if is_compiled else stake.onednn_gain


def moves_for(target: Target, trainable_only: bool, approximate: bool) -> Iterator[Move]:
    """Each allowed way to run each pass, in the order of the passes."""
    fidelities = ("exact", "approximate") if approximate else ("exact",)

    def is_allowed(spec: PassSpec) -> bool:
        entry = find_pass(spec.name)
        return (
            entry.fidelity in fidelities
            and (entry.use == "trainable" or not trainable_only)
            and (entry.place.stage != "compile" or target.has_xla)
            and not entry.changes_signature
            and all(o.name in spec.options for o in entry.options.values() if o.required)
        )

    serving = [p for p in catalogue() if not target.converts or p.place.serves != "tensorflow"]
    for definition in map(find_pass, _ordered(p.name for p in serving)):
        for way in definition.place.tries:
            choice = tuple(map(PassSpec.parse, [*way.needs, f"{definition.name}:{way.options}"]))
            if all(map(is_allowed, choice)):
                yield Move(definition, way, choice)


def passes_of(plan: Plan, before: str | None = None) -> list[PassSpec]:
    names = [_NEEDED, *_ordered({*plan, before or _NEEDED} - {_NEEDED})]
    chosen = names[: names.index(before)] if before else names
    return [spec for name in chosen for spec in plan.get(name, ())]


def least_plan(target: Target) -> Plan:
    """A conversion applies what it needs by itself."""
    needs = () if target.converts else tuple(map(PassSpec.parse, target.needs))
    return {_NEEDED: needs} if needs else {}


def without(plan: Plan, culprit: PassSpec, sound: Plan) -> Plan:
    """What ran only for the culprit's sake goes with it. `sound` is a plan that worked."""
    holding = [name for name, choice in plan.items() if culprit in choice]
    name = min(holding, key=lambda name: plan[name] == sound.get(name))
    rest = () if plan[name][-1] == culprit else tuple(s for s in plan[name] if s != culprit)
    return {**plan, name: rest}


def behind_branch(choice: Choice, branch: PassSpec) -> Choice:
    inner = [replace(s, options={**s.options, TIMED_ONLY: "true"}) for s in choice if s != branch]
    return (branch, *inner) if inner else ()


def confined(plan: Plan, branch: PassSpec, sound: Plan) -> Plan:
    """What it adds to `sound` changes only the branch's own copy."""
    return {
        name: choice if choice == sound.get(name) else behind_branch(choice, branch)
        for name, choice in plan.items()
    }


def export_passes(target: Target, tuned: bool) -> list[PassSpec]:
    """Without `tuned`, only what the target needs."""
    plan: dict[str, Choice] = {}
    for move in moves_for(target, False, False) if tuned else ():
        if move.way.usual and move.definition.place.serves == "export":
            plan.setdefault(move.name, move.choice)
    lowering = f"{target.lowering}:keep_ranges=true" if target.keeps_ranges else target.lowering
    own = [*target.needs, *(target.prefers if tuned else ()), lowering]
    plan |= {spec.name: (spec,) for spec in map(PassSpec.parse, filter(None, own))}
    staged = [(_stage(spec.name), spec) for spec in passes_of(plan)]
    for name, choice in plan.items():
        if again := find_pass(name).place.again:
            position = sum(stage <= _STAGES.index(again) for stage, _ in staged)
            staged[position:position] = [(_STAGES.index(again), spec) for spec in choice]
    return [spec for _, spec in staged]


def _ordered(names: Iterable[str]) -> list[str]:
    waits = nx.DiGraph()
    waits.add_nodes_from(names)
    for name in list(waits):
        waits.add_edges_from((p, name) for p in find_pass(name).place.after if p in waits)
    if not nx.is_directed_acyclic_graph(waits):
        first, second = nx.find_cycle(waits)[0]
        raise PassError(f"The passes {first} and {second} wait for each other. Change an `after`.")
    return list(nx.lexicographical_topological_sort(waits, key=lambda name: (_stage(name), name)))


def _stage(name: str) -> int:
    return _STAGES.index(find_pass(name).place.stage)
