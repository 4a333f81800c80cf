"""What a new user reads."""

import io
import shlex
import time

import pytest
import tensorflow as tf

import graphopt
from graphopt.cli.terminal import Terminal
from graphopt.errors import diagnose
from graphopt.ir.types import format_shapes
from tests.support import save_model, weights


@pytest.fixture
def model(tmp_path):
    kernel = tf.Variable(weights(3, 3, 1, 4))
    return save_model(
        tmp_path / "my $model",
        lambda x: {"y": tf.nn.conv2d(x, kernel, 1, "SAME")},
        [None, 6, 6, 4],
        kernel=kernel,
    )


def suggestion(out):
    label, program, *arguments = shlex.split(out.splitlines()[-1])
    assert (label, program) == ("Next:", "graphopt")
    return arguments


def test_each_report_leads_with_its_verdict_and_ends_with_a_command_that_works(model, cli):
    first = cli("rewrite", model, "-p", "depthwise", "--no-verify", "--shape", "x=2,6,6,4").out
    assert first.startswith(f"Wrote {model}-optimized: 1 site(s) rewritten.")
    assert suggestion(first) == ["verify", str(model), f"{model}-optimized", "--shape", "x=2,6,6,4"]
    second = cli(*suggestion(first)).out
    assert second.startswith("Verified: outputs ")
    third = cli(*suggestion(second), "--seconds", 0).out
    assert third.startswith("Speed-up of")
    assert "on the CPU" in third
    counted = cli(*suggestion(cli("inspect", model).out)).out
    assert counted.startswith("Predicted")
    assert suggestion(counted) == ["optimize", str(model), "-o", f"{model}-optimized-2"]


def test_no_difference_is_said_in_words(model):
    (tiny := model.with_name("tiny")).mkdir()
    save_model(tiny, lambda x: {"y": -x}, [2])
    assert str(graphopt.verify(tiny, tiny)).startswith("Verified: outputs are identical")


def test_a_log_gets_few_lines_however_many_steps_there_are(monkeypatch):
    now, log = [0.0], io.StringIO()
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    ui = Terminal(io.StringIO(), log, False)
    for now[0] in range(300):
        ui.progress(f"Step {now[0]}")
    assert len(log.getvalue().splitlines()) == 5


def test_many_inputs_fit_on_a_line():
    shapes = {f"id_{n}": (1,) for n in range(26)} | {f"real_{n}": (1, 1) for n in range(13)}
    assert format_shapes(shapes) == "id_0 and 25 more [1], real_0 and 12 more [1,1]"
    assert format_shapes({f"x{n}": (n,) for n in range(39)}).endswith("and 35 of other shapes")


def test_a_bug_says_that_it_is_one(model, cli, monkeypatch):
    monkeypatch.setattr("graphopt.api.costing.find_device", None)
    code, _, err = cli("cost", model)
    assert (code, "This is a bug in graphopt (TypeError" in err, "model" in err) == (2, True, False)


def test_a_bug_behind_a_runtimes_call_is_not_the_models_fault():
    with pytest.raises(AttributeError) as own:
        format_shapes(Sized())
    assert diagnose(own.value).startswith("This is a bug in graphopt (AttributeError")
    with pytest.raises(KeyError) as other:
        {}["key"]
    assert "bug" not in diagnose(other.value)


class Sized:
    def __len__(self):
        return 1


def test_a_fault_in_the_users_own_pass_is_not_graphopts(
    model, cli, tmp_path, own_passes, monkeypatch
):
    monkeypatch.setattr("graphopt.workers.extensions.LOADED_MODULES", [])
    (file := tmp_path / "mine.py").write_text(
        "import graphopt\n@graphopt.register_pass('mine')\ndef mine(context): 1 / 0"
    )
    err = cli("rewrite", model, "--import", file, "-p", "mine", "--no-verify").err
    assert "mine.py failed with ZeroDivisionError" in err
