import math

import pytest
import tensorflow as tf

import graphopt
from graphopt import InputError
from tests.support import save_graph


@pytest.mark.parametrize("shape", [(7, 3), [7, 3], "7,3", "7x3"])
def test_ways_to_give_a_shape(dense, shape):
    estimate = graphopt.estimate(dense, shapes={"x": shape})
    assert (estimate.shapes, estimate.macs, estimate.assumptions) == ({"x": (7, 3)}, 42, [])


def test_outputs_limit_what_is_counted_and_leave_a_loaded_model_alone(heads):
    model = graphopt.load(heads)
    assert "Cos" not in {op.op for op in graphopt.estimate(model, outputs="sine").ops}
    assert {"Sin", "Cos"} <= {op.op for op in graphopt.estimate(model).ops}


def test_a_device_may_be_one_from_an_earlier_estimate(dense):
    first = graphopt.estimate(dense, device="T4")
    second = graphopt.estimate(dense, device=first.device)
    assert (second.device.basis, second.predicted_seconds) == ("datasheet", first.predicted_seconds)


def test_a_graph_without_outputs_has_no_estimate(tmp_path):
    with pytest.raises(InputError, match="no output to estimate"):
        graphopt.estimate(save_graph(tmp_path / "g.pb", tf.no_op))


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        ("estimate", {"time_model": "oracle"}, "Choose roofline or grappler"),
        ("estimate", {"trips": -1}, "cannot run -1 times"),
        ("profile", {"calls": 0}, "at least 1"),
    ],
)
def test_a_wrong_argument(dense, function, options, message):
    with pytest.raises(InputError, match=message):
        getattr(graphopt, function)(dense, **options)


@pytest.mark.parametrize("seconds", [-1, math.inf, math.nan])
def test_calibration_needs_a_finite_time(seconds):
    with pytest.raises(InputError, match="Cannot calibrate for"):
        graphopt.calibrate(seconds=seconds)


def test_calibration_refuses_a_folder_before_it_measures(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        graphopt.calibrate(output=tmp_path)
