"""--shape and --inputs mean the same wherever a call is timed or priced."""

import numpy as np
import pytest

import graphopt
from graphopt.measure.hosts import Host
from graphopt.measure.request import Request
from graphopt.measure.subject import subject_of
from graphopt.measure.timing.arena import Arena
from graphopt.measure.timing.paired import SpeedUp
from tests.support import save_model

GIVEN = {name: np.full((1, 5), 7, np.float32) for name in ("x", "mask")}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("workload") / "model"
    return save_model(path, lambda x, mask: x * mask, [None, None], [None, None])


def workload(model, **options):
    request = Request.of(options, several_shapes=True)
    with subject_of(model, request) as subject, Arena(Host()) as arena:
        arena.lead(subject, request)
    return arena.workload


def test_the_inputs_serve_the_shape_that_they_have(model):
    given, made = workload(model, inputs=GIVEN, shapes=[{"x": (1, 5)}, {"x": (1, 9)}]).feeds
    assert (given["x"] == 7).all()
    assert (made["x"].shape, made["mask"].shape) == ((1, 9), (1, 9))


def test_the_typical_ones_of_many_shapes_are_timed(model):
    found = workload(model, shapes=[{"x": (1, length)} for length in (2, 6, 3, 5, 4, 4)])
    assert [feeds["x"].shape[1] for feeds in found.timed] == [4, 2, 6]
    assert len(found.feeds) == 5


def test_cost_and_profile_take_the_same_call(model):
    options = {"inputs": GIVEN, "shapes": {"x": (2, 9)}}
    for estimate in (
        graphopt.estimate(model, **options),
        graphopt.profile(model, **options).estimate,
    ):
        assert estimate.shapes == {"x": (2, 9), "mask": (2, 9)}


@pytest.mark.parametrize(("rounds", "is_interval"), [(2, False), (5, False), (6, True)])
def test_an_interval_is_called_95_percent_only_with_enough_rounds(rounds, is_interval):
    assert ("95%" in str(SpeedUp.of([2.0] * rounds, [1.0] * rounds))) is is_interval
