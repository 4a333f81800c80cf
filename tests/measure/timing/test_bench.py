import json

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from graphopt.ir import Signature, TensorRef
from graphopt.measure.timing import workload
from graphopt.measure.timing.paired import SpeedUp
from graphopt.report.benchmark import benchmark_text
from tests.support import save_model


def signature(**shapes):
    return Signature("", {name: TensorRef(name, "float32", s) for name, s in shapes.items()}, {})


def test_rows_repeat_in_turn_and_fixed_inputs_stay():
    feeds = {"x": np.array([1, 2]), "table": np.arange(3)}
    resized = workload.with_batch(signature(x=(None,), table=(3,)), feeds, 5)
    assert resized["x"].tolist() == [1, 2, 1, 2, 1]
    assert resized["table"] is feeds["table"]


def test_new_shape_uses_the_first_free_axis():
    feeds = {"x": np.zeros((1, 4, 2))}
    assert workload.with_new_shape(signature(x=(1, None, None)), feeds)["x"].shape == (1, 5, 2)
    assert workload.with_new_shape(signature(x=(1, 4, 2)), feeds) is None


@pytest.mark.parametrize(
    ("ratio", "compile_seconds", "expected"),
    [(2, 3.5, 5), (2, 0.5, 0), (1.01, 3, None), (0.5, 3, None)],
)
def test_calls_to_repay(ratio, compile_seconds, expected):
    assert SpeedUp(ratio, ratio, ratio).break_even(1, compile_seconds - 1) == expected


@pytest.mark.parametrize("sizes", ["0", "1,,8", "two", "-1"])
def test_bad_batch_sizes(cli, sizes):
    outcome = cli("bench", "model", f"--batch={sizes}")
    assert (outcome.code, "--batch 1,8,32" in outcome.err) == (2, True)


def test_fixed_batch_cannot_be_swept(cli, tmp_path):
    outcome = cli("bench", save_model(tmp_path / "m", lambda x: x + 1, [2, 3]), "--batch", "1,8")
    assert (outcome.code, "No input has a free batch size" in outcome.err) == (2, True)


def test_sweep_gives_each_batch_its_timings(cli, tmp_path):
    path = save_model(tmp_path / "m", lambda x: tf.tanh(x), [None, 3])
    np.savez(tmp_path / "x.npz", x=np.ones((2, 3), np.float32))
    outcome = cli(
        "bench", path, "--batch=1,8", "--seconds=0", "--inputs", tmp_path / "x.npz", "--json"
    )
    result = json.loads(outcome.out)
    first, second = result["batches"]
    assert (first["shapes"], second["shapes"]) == ({"x": [1, 3]}, {"x": [8, 3]})
    assert result["timings"] == first["timings"]
    assert first["timings"][0]["new_shape_seconds"] == second["timings"][0]["compile_seconds"]


def test_shape_that_the_graph_rejects_has_no_cost(tmp_path):
    path = save_model(tmp_path / "m", lambda x: tf.reshape(x, [3]), [None, 3])
    result = graphopt.bench(path, seconds=0)
    assert (result.timings[0].new_shape_seconds, result.batches) == (None, [])
    assert len(list(benchmark_text(result))) == 3
