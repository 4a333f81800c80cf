"""The goal is the size throughout, since a test cannot rest on the clock."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from graphopt.search.lossy.exams import Exam
from tests import quantised
from tests.support import run, save_model, weights

LOSSY = ["--allow", "approximate", "--minimize", "size", "--budget", 200]


def test_the_outlier_stays_in_float_and_the_recipe_replays(tmp_path, cli, offering):
    offering("simplify")
    model, data = quantised.dense_stack(tmp_path / "model", outlier=4), tmp_path / "data.npz"
    np.savez(data, weights(300, 96))
    guard = ["--data", data, "--metric", "cosine", "--max-drop", 0.01]
    flags = ["--target", "tflite", "-o", tmp_path / "small", "--html", tmp_path / "page.html"]
    report = json.loads(cli("optimize", model, *LOSSY, *guard, *flags, "--json").out)
    (kept,) = report["quantization"]["keep_float"]
    assert "layer_4" in kept and report["verification"]["quality"]["examples"] == 120
    assert any("cosine drops by" in trial["reason"] for trial in report["trials"])
    (chosen,) = (point for point in report["frontier"] if point["is_chosen"])
    assert chosen["file_bytes"] == (tmp_path / "small.tflite").stat().st_size < 0.5 * 6 * 4 * 96**2
    unseen = weights(200, 96, seed=1)
    assert graphopt.verify(model, report["output"], data=unseen, metric="cosine", max_drop=0.01)
    assert "drop in cosine" in (tmp_path / "page.html").read_text()

    again = ["--recipe", report["recipe"], "-o", tmp_path / "again.tflite"]
    assert cli("export", model, *again, *guard).code == 0
    assert np.array_equal(
        *(run(tmp_path / f"{n}.tflite", x=unseen)["y"] for n in ("small", "again"))
    )
    assert "export --recipe" in cli("rewrite", model, "--recipe", report["recipe"]).err


def test_a_winner_that_fails_on_new_examples_is_repaired(tmp_path, offering, monkeypatch):
    measure = Exam.quality_of

    def too_lenient(exam, entrant, stops_early=False):
        found = measure(exam, entrant)
        return replace(found, drop=0.0) if stops_early else found

    monkeypatch.setattr(Exam, "quality_of", too_lenient)
    monkeypatch.setattr("graphopt.search.lossy.search.schemes_for", lambda *_: ["dynamic"])
    offering("simplify")
    model = quantised.dense_stack(tmp_path / "model", outlier=1, depth=3)
    guard = {"data": weights(100, 96), "max_drop": 0.1, "minimize": "size", "allow": "approximate"}
    result = graphopt.optimize(model, output=tmp_path / "m", target="onnx", **guard)
    assert "layer_1" in str(result.recipe.quantization.keep_float)
    assert len(result.recipe.quantization.keep_float) == 1
    assert result.verification.quality.drop < 0.1 and "rejected 1 earlier" in " ".join(
        result.warnings
    )


def test_a_limit_of_nothing_gives_the_exact_result(tmp_path, offering):
    offering("simplify")
    model = quantised.dense_stack(tmp_path / "model", depth=1)
    guard = {"data": iter([weights(60, 96)]), "max_drop": 1e-5, "minimize": "size"}
    result = graphopt.optimize(
        model, output=tmp_path / "m", target="onnx", allow="approximate", **guard
    )
    assert result.recipe.quantization is None and result.recipe.to_json()["version"] == 1
    assert result.verification.quality.drop < 1e-5 and "over the limit" in str(result)


def test_an_exact_result_over_the_limit_is_not_written(tmp_path, offering, monkeypatch):
    def stricter(outputs, original, _):
        return float(outputs is original)

    monkeypatch.setattr("graphopt.search.lossy.search.schemes_for", lambda *_: [])
    offering("simplify")
    model = quantised.dense_stack(tmp_path / "model", depth=1)
    guard = {"data": weights(9, 96), "metric": stricter, "max_drop": 0.5, "allow": "approximate"}
    with pytest.raises(graphopt.CheckError, match="Even in float"):
        graphopt.optimize(model, output=tmp_path / "m", target="onnx", **guard)
    assert not (tmp_path / "m.onnx").exists()


def test_units_that_do_nothing_are_dropped_if_the_model_may_change(tmp_path, offering):
    offering("simplify")
    first = tf.Variable(weights(32, 128))
    second = tf.Variable(weights(128, 32) * (np.arange(128) % 2)[:, None].astype(np.float32))
    model = save_model(
        tmp_path / "model",
        lambda x: tf.nn.relu(x @ first) @ second,
        [None, 32],
        held=[first, second],
    )
    guard = {"data": weights(700, 32), "max_drop": 0.05, "minimize": "size"}
    result = graphopt.optimize(
        model, output=tmp_path / "m", target="tensorflow", allow="changes-model", **guard
    )
    assert str(result.recipe.passes[0]) == "mlp-ratio:ratio=2"
    assert graphopt.inspect(tmp_path / "m").parameters == 2 * 32 * 64
    assert graphopt.verify(model, tmp_path / "m", data=weights(50, 32), max_drop=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minimize": "size"}, "needs a limit on your data"),
        ({"allow": "changes-model"}, "needs a limit on your data"),
        ({"data": [], "max_drop": 0.1}, "Give --allow approximate"),
        ({"data": [], "allow": "approximate"}, "--max-drop"),
    ],
)
def test_a_lossy_search_needs_data_and_a_limit(options, message):
    with pytest.raises(graphopt.InputError, match=message):
        graphopt.optimize("model", **options)
