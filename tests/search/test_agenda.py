import pytest

from graphopt.search.agenda import Agenda
from graphopt.search.outcome import Goal
from graphopt.targets.tensorflow import TENSORFLOW


def best_move(ranked):
    return max(ranked, key=lambda entry: entry[0])[1]


def test_training_still_starts_from_the_depthwise_kernel():
    assert "depthwise" in Agenda(Goal(trainable_only=True), TENSORFLOW).opening


@pytest.mark.parametrize(
    ("has_onednn", "first"), [(False, "hoist-slices"), (True, "hoist-slices:plain_while=false")]
)
def test_the_opening_suits_the_kernels(has_onednn, first, monkeypatch):
    monkeypatch.setattr("graphopt.tfapi.onednn.is_enabled", lambda: has_onednn)
    assert [*map(str, Agenda(Goal(), TENSORFLOW).opening["hoist-slices"])] == [first]


@pytest.mark.parametrize(
    ("op", "first"),
    [("Conv2D", "conv-to-matmul"), ("MatMul", "weight-layout"), ("Mean", "fuse-layer-norm")],
)
def test_the_predicted_time_orders_the_moves(op, first, monkeypatch):
    monkeypatch.setattr("graphopt.tfapi.onednn.is_enabled", lambda: False)
    agenda = Agenda(Goal(), TENSORFLOW)
    ranked = agenda.ranked(agenda.opening, 1, {op: 1.0})
    assert best_move(entry for entry in ranked if entry[1].definition.place.ops).name == first


def test_what_xla_cannot_compile_gives_way_to_it():
    agenda = Agenda(Goal(), TENSORFLOW)
    moves = {str(move): move for _, move in agenda.ranked(agenda.opening, 1, {})}
    fused = moves["fuse-lstm"].made_on(agenda.opening, moves["fuse-lstm"].choice)
    compiled = moves["jit-cluster"].made_on(fused, moves["jit-cluster"].choice)
    assert ("fuse-lstm" in fused, "fuse-lstm" in compiled) == (True, False)
    assert "fuse-lstm" not in [str(move) for _, move in agenda.ranked(compiled, 1, {})]


def test_only_a_doubtful_usual_pass_is_tried_without():
    agenda = Agenda(Goal(), TENSORFLOW)
    moves = {str(move) for gain, move in agenda.ranked(agenda.opening, 1, {}) if gain}
    assert {"without hoist-slices", "without fold-affine"} <= moves
    assert moves.isdisjoint({"without depthwise", "without jit-cluster", "depthwise"})


@pytest.mark.parametrize(("gain", "returns"), [(0.98, True), (0.5, False)])
def test_only_a_narrow_loss_is_tried_again_after_a_gain(gain, returns):
    agenda = Agenda(Goal(), TENSORFLOW)
    plan = agenda.opening
    move = best_move(agenda.ranked(plan, 1, {}))
    agenda.close(move)
    agenda.reconsider(move, 1.0, gain)
    assert move not in [m for _, m in agenda.ranked(plan, 1.0, {})]
    assert (move in [m for _, m in agenda.ranked(plan, 1.5, {})]) is returns


def test_a_move_with_two_stakes_is_offered_once_at_the_larger():
    agenda = Agenda(Goal(), TENSORFLOW)
    ranked = list(agenda.ranked(agenda.opening, 1, {"While": 1.0}))
    names = [str(move) for _, move in ranked]
    assert len(names) == len(set(names))
    assert str(best_move(ranked)).endswith("jit-cluster:whole=true")
