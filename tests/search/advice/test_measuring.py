import json

import pytest
import tensorflow as tf

import graphopt
from graphopt.measure.hosts import Host
from graphopt.search.advice import measuring
from tests.support import save_model, weights

SHAPES = [f"--shape=x=1,{length},4" for length in (2, 3, 4, 5, 5)]


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """Spares each setup a new process, and with it TensorFlow's import."""
    monkeypatch.setattr("graphopt.measure.timing.arena.WorkerHost", lambda **_: Host(False))
    monkeypatch.setattr(measuring, "_DUEL_SECONDS", 0.01)
    monkeypatch.setattr(measuring, "_HOPELESS", 1e9)


def masked_model(path, finish=lambda y: y):
    kernel = tf.Variable(weights(4, 4))

    def serve(x, mask):
        return finish(tf.tanh(x @ kernel) * mask + tf.sin(x))

    return save_model(path, serve, [None, None, 4], [None, None, 4], kernel=kernel)


def test_recompilations_are_counted_over_distinct_shapes(tmp_path, cli):
    outcome = cli("advise", masked_model(tmp_path / "m"), *SHAPES, "--calls", 5, "--json")
    found = json.loads(outcome.out)
    measured = {setup["name"]: setup["measurement"] for setup in found["setups"]}
    assert list(measured) == ["plain", "xla", "clustered", "mixed", "mixed+xla", "mixed+clustered"]
    assert all(shapes["mask"] == shapes["x"] for shapes in found["shapes"])
    assert (measured["xla"]["compilations"], measured["xla"]["recompilations"]) == (4, 3)
    assert measured["plain"]["compilations"] == measured["mixed"]["compilations"] == 0
    assert measured["xla"]["error"] < 1e-5 < measured["mixed"]["error"]


def test_a_spent_budget_scales_the_training_steps_figures_up(tmp_path, cli):
    outcome = cli("advise", masked_model(tmp_path / "m"), *SHAPES, "--train", "--budget", 0)
    assert "Forward and backward pass on the CPU, with 4 shapes" in outcome.out
    assert "~3" in next(row for row in outcome.out.splitlines() if row.startswith("xla"))


def test_clusters_go_around_what_xla_refuses(tmp_path):
    advice = graphopt.advise(masked_model(tmp_path / "m", tf.strings.as_string))
    assert "strings" in advice.setup("xla").problem
    assert advice.setup("clustered").passes == ["jit-cluster"]
    assert advice.setup("clustered").measurement.compilations > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--calls", 0], "at least 1"), (["--shape", "y=1"], "no input named y")],
)
def test_bad_usage(tmp_path, cli, arguments, message):
    outcome = cli("advise", masked_model(tmp_path / "m"), *arguments)
    assert outcome.code == 2
    assert message in outcome.err
