import pytest

from graphopt.pipelines.catalogue import find_pass, resolve
from graphopt.search.decisions import DECISIONS, passes_of
from graphopt.search.moves import Agenda
from graphopt.search.outcome import TENSORFLOW, Goal


def offered(goal):
    agenda = Agenda(goal, TENSORFLOW)
    return [find_pass(s.name) for _, move in agenda.ranked({}, 1, {}) for s in move.option.choice]


def best_move(agenda, plan, shares, speed_up=1):
    return max(agenda.ranked(plan, speed_up, shares), key=lambda entry: entry[0])[1]


@pytest.mark.parametrize(
    "option", [o for d in DECISIONS for o in d.options], ids=lambda o: o.passes
)
def test_every_option_names_real_passes(option):
    assert len(resolve(option.choice)) == len(option.passes.split())


def test_only_permitted_passes_are_offered():
    assert {entry.fidelity for entry in offered(Goal())} == {"exact"}
    assert {e.fidelity for e in offered(Goal(allow_approximate=True))} == {"exact", "approximate"}
    assert {entry.use for entry in offered(Goal(trainable_only=True))} == {"trainable"}


def test_training_still_starts_from_the_depthwise_kernel():
    opening = Agenda(Goal(trainable_only=True), TENSORFLOW).opening()
    assert "depthwise" in [spec.name for spec in passes_of(opening)]


def test_the_predicted_time_orders_the_moves():
    agenda = Agenda(Goal(), TENSORFLOW)
    plan = agenda.opening()
    for op, first in [("Conv2D", "pointwise"), ("MatMul", "layout"), ("Mean", "norms")]:
        ranked = [entry for entry in agenda.ranked(plan, 1, {op: 1.0}) if entry[1].decision.ops]
        assert max(ranked, key=lambda entry: entry[0])[1].decision.name == first


@pytest.mark.parametrize(("gain", "returns"), [(0.98, True), (0.5, False)])
def test_only_a_narrow_loss_is_tried_again_after_a_gain(gain, returns):
    agenda = Agenda(Goal(), TENSORFLOW)
    plan = agenda.opening()
    move = best_move(agenda, plan, {})
    agenda.close(move)
    agenda.reconsider(move, 1.0, gain)
    assert move not in [m for _, m in agenda.ranked(plan, 1.0, {})]
    assert (move in [m for _, m in agenda.ranked(plan, 1.5, {})]) is returns
