"""Draws passes, and options for them, from graphopt's catalogue."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import graphopt
from graphopt.rewriting.options import Option
from graphopt.rewriting.registry import Pass

# Values for the options whose type does not list them. A required one has to be here.
_VALUES: dict[tuple[str, str], list[Any]] = {
    ("freeze", "max_bytes"): [16, 1 << 20],
    ("jit-cluster", "whole"): [],  # It excludes the other options.
    ("mlp-ratio", "ratio"): [1, 2, 3],
    ("store-weights", "min_bytes"): [16],
    ("store-weights", "keep_bytes"): [0, 64],
}
_INEXACT_ODDS = 0.25  # An inexact pass spoils the comparison for its whole sequence.
_AIMED_SHARE = 0.5


def built_in_passes() -> list[Pass]:
    """Those after which the model is called as before."""
    own = [p for p in graphopt.list_passes() if p.run.__module__.startswith("graphopt.")]
    return [entry for entry in own if not entry.is_surgery]


def draw_passes(
    random: np.random.Generator, passes: list[Pass], aims: Sequence[Sequence[str]] = ()
) -> list[graphopt.PassSpec]:
    """`aims` are the sequences that the model's steps give work to."""
    odds = np.array([1 if entry.fidelity == "exact" else _INEXACT_ODDS for entry in passes])
    drawn = [
        passes[i] for i in random.choice(len(passes), random.integers(2, 6), p=odds / sum(odds))
    ]
    if aims and random.random() < _AIMED_SHARE:
        named = {entry.name: entry for entry in passes}
        aim = [name for name in aims[random.integers(len(aims))] if random.random() < 0.85]
        drawn = [*(named[name] for name in aim if name in named), *drawn[: random.integers(1, 3)]]
    # Most rules expect the plain form that `simplify` leaves.
    first = [graphopt.PassSpec("simplify")] if random.random() < 0.5 else []
    return [*first, *(graphopt.PassSpec(p.name, draw_options(random, p)) for p in drawn)]


def draw_options(random: np.random.Generator, entry: Pass) -> dict[str, Any]:
    if entry.name == "jit-cluster" and random.random() < 0.3:
        return {"whole": True}
    options = {}
    for option in entry.options.values():
        values = _values(entry, option)
        if option.required and not values:
            raise LookupError(f"List values for {entry.name}:{option.name} in {__name__}._VALUES.")
        if option.required or (values and random.random() < 0.5):
            options[option.name] = values[random.integers(len(values))]
    return options


def _values(entry: Pass, option: Option) -> list[Any]:
    listed = [True, False] if option.kind is bool else list(option.choices)
    return _VALUES.get((entry.name, option.name), listed)
