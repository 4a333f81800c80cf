import json

import numpy as np
import pytest

import graphopt
from graphopt.measure.quality.examples import Call
from graphopt.measure.quality.metrics import metric_named
from graphopt.measure.quality.tally import Tally
from tests.support import save_model, weights


def measured(metric, old, new, labels=None, limit=None):
    old, new = ({"y": np.asarray(x)} if not isinstance(x, dict) else x for x in (old, new))
    tally, count = Tally(metric_named(metric), limit), len(next(iter(old.values())))
    labels = None if labels is None else np.asarray(labels)
    tally.add(Call({}, {"labels": labels}, labels, count, count), old, new)
    return tally.quality()


@pytest.mark.parametrize(
    ("metric", "old", "new", "drop"),
    [
        ("top1", [[1.0, 2], [2, 1]], [[1.0, 3], [0, 1]], 0.5),
        ("top1", [[2.0, 1]], [[np.nan, 1]], 1),
        ("top1", [[0.2], [0.6]], [[0.4], [0.4]], 0.5),
        ("top1", [[-2.0], [0.6]], [[-1.0], [0.4]], 0),
        ("top1", [3, 4], [3, 5], 0.5),
        ("cosine", [[1.0, 0], [0, 0]], [[3.0, 4], [0, 0]], 0.2),
        ("cosine", [[1.0, 0]], [[np.inf, 0]], 1),
        ("tokens", [[5, 6, 1, 0, 0, 0, 0, 0]], [[5, 7, 1, 0, 0, 0, 0, 0]], 0.25),
        ("tokens", [[5, 6, 7, 1]], [[5, 1]], 0.75),
        ("tokens", [[5, 6, 1, 0, 0, 0, 0, 0]], [[5, 6, 7, 7, 7, 7, 7, 7]], 0.75),
        ("cosine", np.zeros((1, 0, 2)), [[[3.0, 4]]], 1),
        ("cosine", np.zeros((1, 0, 2)), np.zeros((1, 0, 2)), 0),
        ("error", np.zeros((1, 0, 2)), [[[3.0, 4]]], 5),
        ("error", np.zeros((1, 0, 2)), np.zeros((1, 0, 2)), 0),
        ("error", [[3.0, 4], [0, 0]], [[3.0, 4], [0, 1]], 0.2),
        ("error", [[np.nan, -np.inf, 2]], [[np.nan, -np.inf, 1]], 0.5),
        ("error", [[1.0]], [[np.nan]], np.inf),
        ("error", [[1.0, 1]], [[1.0, 1, 1]], 1),
    ],
)
def test_drops(metric, old, new, drop):
    assert measured(metric, old, new).drop == pytest.approx(drop)


@pytest.mark.parametrize("labels", [[1, 0, 0, 1], np.eye(2)[[1, 0, 0, 1]], [[1], [0], [0], [1]]])
def test_accuracy_takes_classes_or_one_hot_rows(labels):
    old, new = np.eye(2)[[1, 0, 0, 0]], np.eye(2)[[1, 1, 1, 0]]
    found = measured("accuracy", old, new, labels)
    assert (found.original, found.value, found.drop) == (0.75, 0.25, 0.5)


def test_the_worst_output_counts_unless_one_is_named():
    old = {"a": np.ones((1, 2)), "b": np.ones((1, 2))}
    new = {"a": 1.1 * old["a"], "b": 1.5 * old["b"]}
    assert measured("error", old, new).output == "b"
    assert measured("error:a", old, new).drop == pytest.approx(0.1)


def test_a_lost_infinity_is_not_hidden_by_another_output():
    old = {"a": np.ones((1, 2)), "b": np.array([[1, -np.inf]])}
    found = measured("error", old, old | {"b": np.array([[1, -1e30]])})
    assert (found.output, found.drop) == ("b", np.inf)


def test_tokens_are_read_from_logits_beside_an_integer_output():
    old = {"length": np.array([2]), "logits": np.eye(3)[[[1, 2]]], "score": np.array([0.49])}
    new = old | {"logits": np.eye(3)[[[0, 2]]], "score": np.array([0.51])}
    assert measured("tokens", old, new).drop == 0.5


def test_accuracy_skips_an_output_that_the_labels_do_not_fit():
    old = {"confidence": np.array([0.9, 0.9]), "logits": np.eye(3)[[2, 1]]}
    assert measured("accuracy", old, old, [2, 0]).output == "logits"
    with pytest.raises(graphopt.InputError, match="label 3 does not fit"):
        measured("accuracy", old, old, [3, 0])
    with pytest.raises(graphopt.InputError, match="marks several classes"):
        measured("accuracy", old, old, [[1, 1, 0], [0, 0, 1]])


def test_a_users_metric_cannot_pass_on_an_infinity():
    def first(outputs, *_):
        return outputs["y"][:, 0]

    assert measured(first, [[1.0], [2]], [[np.inf], [0]]).drop == np.inf
    with pytest.raises(graphopt.InputError, match="not finite"):
        measured(first, [[-np.inf], [2]], [[1.0], [0]])


def test_one_number_for_a_call_is_one_observation():
    found = measured(lambda outputs, *_: outputs["y"].mean(), np.ones(50), np.full(50, 0.75))
    assert (found.original, found.drop, found.high) == (1, 0.25, np.inf)


@pytest.mark.parametrize("metric", ["top1", "error"])
def test_the_interval_covers_the_true_drop(metric):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(300):
        old = np.tile([1.0, 0.0], (300, 1))
        found = measured(metric, old, np.where(rng.random((300, 1)) < 0.1, [0.0, 1.0], old))
        covered += found.low <= (0.1 if metric == "top1" else 0.1 * 2**0.5) <= found.high
    assert 0.92 < covered / 300 < 0.985


def test_few_examples_do_not_show_a_limit():
    few = measured("top1", np.eye(2)[[0] * 50], np.eye(2)[[0] * 50], limit=0.01)
    assert few.within_limit and not few.is_decided and 300 < few.examples_needed < 600
    rows = np.eye(2)[[0] * (few.examples_needed + 10)]
    assert measured("top1", rows, rows, limit=0.01).is_decided


def test_verify_reports_a_metric_of_the_users_own(tmp_path, cli, here):
    first, second = (
        save_model(tmp_path / str(n), lambda x, n=n: {"y": x + n}, [None, 2]) for n in (0, 1)
    )
    np.savez(tmp_path / "data.npz", weights(30, 2).astype(np.float64), scale=np.full(30, 3))
    (tmp_path / "own.py").write_text(
        "def near(outputs, original, examples):\n"
        "    return -abs(outputs['y'] - original['y']).mean(1) * examples['scale']\n"
    )
    flags = ["--data", tmp_path / "data.npz", "--metric", f"{tmp_path / 'own.py'}:near"]
    report = json.loads(cli("verify", first, second, *flags, "--json").out)
    assert report["ok"] and report["quality"]["drop"] == pytest.approx(3)
    refused = cli("verify", first, second, *flags, "--max-drop", 2)
    assert refused.code == 1 and "The limit is 2" in refused.out
