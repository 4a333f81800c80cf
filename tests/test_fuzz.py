"""A short seeded run of the differential fuzzer, and proof that it can fail."""

import dataclasses

import numpy as np
import pytest

from graphopt.passes import find_pass
from graphopt.rewriting import Any, Op, apply_rules, registry, rule
from tools.fuzz.sequences import built_in_passes, draw_options
from tools.fuzz.trial import run_trial


@pytest.mark.parametrize("seed", range(20))
def test_random_passes_leave_a_random_graph_computing_the_same(seed, tmp_path):
    trial = run_trial(seed, tmp_path, built_in_passes())
    assert not trial.failed, trial


def test_every_pass_can_be_drawn():
    for entry in built_in_passes():
        options = draw_options(np.random.default_rng(0), entry)
        assert entry.bind(options).keys() == options.keys()


def test_a_wrong_pass_is_found(tmp_path_factory, monkeypatch):
    swap = rule(Op("Mul", Any("a"), Any("b")))(lambda rw, a, b: rw.op("Maximum", a, b))
    wrong = dataclasses.replace(find_pass("depthwise"), run=lambda c: apply_rules(c, [swap]))
    monkeypatch.setitem(registry.REGISTERED, wrong.name, wrong)
    trials = (run_trial(seed, tmp_path_factory.mktemp("trial"), [wrong]) for seed in range(10))
    assert any(trial.verdict == "mismatch" for trial in trials)
