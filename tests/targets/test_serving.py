"""Results for TF Serving run in a Session with XLA off, and fit into a folder of versions."""

import json

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

import graphopt
from graphopt.api.optimizing import chosen_targets
from graphopt.errors import RunError
from graphopt.search.schedule import Schedule
from graphopt.targets.serving import warm_up
from graphopt.targets.tensorflow.loaders import tensorflow_loader
from tests.support import placeholder, run, save_graph, save_model, weights

X = weights(2, 6, 6, 4)


@pytest.fixture(autouse=True)
def short_races(monkeypatch):
    monkeypatch.setattr(Schedule, "duel_seconds", lambda _: 0)
    monkeypatch.setattr(Schedule, "confirm_seconds", lambda _: 0)


def compiled_model(path):
    kernel = tf.Variable(weights(3, 3, 1, 4))
    grouped = tf.function(lambda x: tf.nn.conv2d(x, kernel, 1, "SAME"), jit_compile=True)
    return save_model(path, lambda x: tf.tanh(grouped(x)), [None, 6, 6, 4], kernel=kernel)


def served(path, **feeds):
    with tensorflow_loader(path, "serving", ("serve",)).opened() as runner:
        return runner.run(graphopt.load(path).signatures["serving_default"], feeds)


def requests_in(model):
    records = tf.data.TFRecordDataset(str(model / warm_up.FILE)).as_numpy_iterator()
    return [PredictionLog.FromString(record).predict_log.request for record in records]


def test_xla_is_off_only_while_the_server_runs(tmp_path):
    model = compiled_model(tmp_path / "model")
    with pytest.raises(RunError, match="XLA compilation disabled"):
        served(model, x=X)
    assert run(model, x=X)["output_0"].shape == X.shape
    assert {b.remedy for b in graphopt.inspect(model, "serving").blockers} == {"no-xla"}


def test_the_next_version_serves_and_warms_up(tmp_path, offering, cli):
    offering("simplify", "jit-cluster")
    folder = tmp_path / "name"
    compiled_model(folder / "1")
    np.savez(tmp_path / "x.npz", x=X)
    outcome = cli("optimize", folder, "-o", folder / "2", "--inputs", tmp_path / "x.npz", "--json")
    report = json.loads(outcome.out)
    assert (outcome.code, report["target"]) == (0, "serving")
    assert sorted(child.name for child in folder.iterdir()) == ["1", "2"]
    assert not any("jit" in t["change"] or "XLA" in t["change"] for t in report["trials"])
    assert "serving" in {c["runtime"] for c in report["verification"]["comparisons"]}
    assert not graphopt.inspect(folder / "2", "serving").blockers
    expected = run(folder / "1", x=X)["output_0"]
    np.testing.assert_allclose(served(folder / "2", x=X)["output_0"], expected, atol=1e-5)

    (request,) = requests_in(folder / "2")
    assert request.model_spec.signature_name == "serving_default"
    np.testing.assert_array_equal(tf.make_ndarray(request.inputs["x"]), X)

    replayed = graphopt.rewrite(folder / "1", graphopt.Recipe.load(report["recipe"]))
    assert replayed.warnings == []
    assert "serving" in {c.runtime for c in replayed.verification.comparisons}


def test_earlier_warm_up_requests_stay(tmp_path, offering):
    offering("simplify")
    model = save_model(tmp_path / "model", tf.tanh, [None, 2])
    signature = graphopt.load(model).signatures["serving_default"]
    earlier = warm_up.extended(tmp_path / "none", signature, [{"x": weights(5, 2)}])
    (model / warm_up.FILE).parent.mkdir()
    (model / warm_up.FILE).write_bytes(earlier)
    graphopt.optimize(model, inputs={"x": weights(1, 2)}).save(tmp_path / "out")
    rows = [
        request.inputs["x"].tensor_shape.dim[0].size for request in requests_in(tmp_path / "out")
    ]
    assert rows == [5, 1]
    assert (model / warm_up.FILE).read_bytes() == earlier


def test_a_model_that_counts_its_calls_is_not_warmed_up(tmp_path, offering):
    offering("simplify")
    count = tf.Variable(0.0)
    model = save_model(tmp_path / "model", lambda x: x + count.assign_add(1), [2], count=count)
    graphopt.optimize(model, target="serving", inputs={"x": weights(2)}, output=tmp_path / "out")
    assert not (tmp_path / "out" / warm_up.FILE).exists()


def test_an_op_that_only_xla_runs_leaves_no_result(tmp_path, offering):
    offering("simplify")
    rounded = tf.function(lambda x: xla.reduce_precision(x, 5, 10), jit_compile=True)
    model = save_model(tmp_path / "model", rounded, [5])
    with pytest.raises(graphopt.CheckError, match="inspect --target serving"):
        graphopt.optimize(model, target="serving", output=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("model", "output", "train", "expected"),
    [
        ("name", "out", False, "serving"),
        ("name", "out", True, "tensorflow"),
        ("name/1", "name/2", False, "serving"),
        ("name/1", "out", False, "tensorflow"),
        ("warmed", "out", False, "serving"),
        ("warmed/saved_model.pb", "out", False, "serving"),
        ("warmed/other.pb", "out", False, "tensorflow"),
    ],
)
def test_the_layout_chooses_the_target(tmp_path, model, output, train, expected):
    for file in ("name/1/saved_model.pb", "warmed/saved_model.pb", f"warmed/{warm_up.FILE}"):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    (target,) = chosen_targets(None, tmp_path / model, tmp_path / output, train)
    assert target.name == expected


def test_no_version_of_the_input_is_replaced(tmp_path, cli):
    for version in "12":
        save_model(tmp_path / "name" / version, tf.tanh, [2])
    for output in ("1", "2", "latest", "2/3"):
        outcome = cli("optimize", tmp_path / "name", "-o", tmp_path / "name" / output, "--force")
        assert (outcome.code, "input" in outcome.err) == (2, True)


def test_a_bare_graph_cannot_be_served(tmp_path):
    graph = save_graph(tmp_path / "graph.pb", lambda: tf.tanh(placeholder(2)))
    with pytest.raises(graphopt.InputError, match="only SavedModels"):
        graphopt.optimize(graph, target="serving")
