import json

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from graphopt.rewriting import PassContext
from graphopt.search.grid import grid
from tests.support import save_model, weights


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    up, down = tf.Variable(weights(4, 16)), tf.Variable(weights(16, 4))
    path = tmp_path_factory.mktemp("sweep") / "model"
    return save_model(path, lambda x: tf.nn.relu(x @ up) @ down, [None, 4], up=up, down=down)


def test_the_command_tabulates_each_value(model, cli, tmp_path):
    np.savez(tmp_path / "fit.npz", x=weights(200, 4))
    np.savez(tmp_path / "other.npz", x=weights(50, 4))
    outcome = cli(
        *("sweep", model, "--pass", "mlp-ratio", "--values", "ratio=4,1", "--seconds", 0, "--json"),
        *("--inputs", tmp_path / "fit.npz", "--heldout", tmp_path / "other.npz"),
    )
    assert outcome.code == 0, outcome.err
    result = json.loads(outcome.out)
    same, small = result["variants"]
    assert [row["parameters"] for row in (result["original"], same, small)] == [128, 128, 32]
    assert (same["values"], same["drift"]) == ({"ratio": 4}, 0)
    assert 0 < small["drift"] < 1
    assert small["latency_seconds"] > 0
    assert (result["timed_shapes"], result["drift_inputs"]) == ({"x": [1, 4]}, "heldout")


def test_an_exact_pass_that_changes_the_outputs_fails_its_row(model, monkeypatch):
    monkeypatch.setattr(
        "graphopt.rewriting.registry.REGISTERED", dict(graphopt.rewriting.registry.REGISTERED)
    )

    @graphopt.register_pass("scale-weights")
    def scale_weights(context: PassContext, *, by: float) -> None:
        stored = context.program.weights
        for key in context.facts.variables.keys.values():
            stored[key] = stored[key] * np.float32(by)

    result = graphopt.sweep(model, "scale-weights", {"by": [2]})
    (variant,) = result.variants
    assert not result.ok
    assert (variant.drift, variant.latency_seconds) == (pytest.approx(3), None)
    assert "by=2 failed its check" in str(result)


def test_values_go_to_the_pass_that_takes_them():
    points = grid(
        ["mlp-ratio:scope=a", "precision", "fix-shapes"],
        ["ratio=2,1", "precision.dtype=float16", "x=1,4;8,4"],
    )
    assert [
        [str(graphopt.PassSpec(step.definition.name, step.options)) for step in point.steps]
        for point in points
    ] == [
        [f"mlp-ratio:scope=a,ratio={ratio}", "precision:dtype=float16", f"fix-shapes:x={shape}"]
        for ratio in (2.0, 1.0)
        for shape in ("1,4", "8,4")
    ]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([], "needs a pass and values"),
        (["ratio="], "needs a pass and values"),
        (["4,2"], "Cannot read"),
        (["ratio=1", "ratio=2"], "twice"),
        (["ratio=2,wide"], "ratio=wide is not valid"),
        (["size=1"], "has no option size"),
    ],
)
def test_bad_values_are_refused_before_the_model_is_read(cli, values, message):
    flags = [part for text in values for part in ("--values", text)]
    outcome = cli("sweep", "missing", "--pass", "mlp-ratio", *flags)
    assert (outcome.code, message in outcome.err) == (2, True)
