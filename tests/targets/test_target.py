"""A target takes one module, and every command then knows it."""

import json
import re
from pathlib import Path

import pytest
import tensorflow as tf

import graphopt
from graphopt.targets import all_targets, target
from graphopt.workers import extensions
from tests.support import save_model

TOY = ["--import", Path(__file__).with_name("toy.py")]


@pytest.fixture(autouse=True)
def own_targets(monkeypatch):
    all_targets()
    monkeypatch.setattr(extensions, "LOADED_MODULES", [])
    yield
    target.REGISTERED.pop("toy", None)


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path / "model", lambda x: -tf.tanh(x), [None, 3])


def test_a_toy_is_exported_verified_and_timed(model, tmp_path, cli):
    exported = json.loads(cli("export", model, "--to", "toy", *TOY, "--json").out)
    assert exported["output"] == str(tmp_path / "model.toy")
    assert {each["runtime"] for each in exported["verification"]["comparisons"]} == {"toy"}
    assert graphopt.bench(exported["output"], seconds=0).timings[0].runtime == "toy"
    assert "tflite|toy" in cli("export", "--help").out


def test_a_toy_says_what_blocks_it(tmp_path, cli):
    model = save_model(tmp_path / "model", tf.sin, [None, 3])
    assert "Sin (1): the toy has no such" in cli("inspect", model, "--target", "toy", *TOY).out
    refused = cli("export", model, "--to", "toy", "--no-verify")
    assert (refused.code, "Sin (Sin): the toy has no such" in refused.err) == (1, True)


def test_a_toy_is_tuned_for(model, tmp_path, cli):
    outcome = cli("optimize", model, "--target", "toy", "-o", tmp_path / "out", *TOY, "--json")
    report = json.loads(outcome.out)
    assert (report["target"], report["output"]) == ("toy", str(tmp_path / "out.toy"))
    assert graphopt.Recipe.load(report["recipe"]).target == "toy"


def test_an_unknown_target_gets_the_choices(model, cli):
    outcome = cli("export", model, "--to", "toy")
    assert (outcome.code, "Choose from: aot, graphdef, onnx, openvino, tflite." in outcome.err) == (
        2,
        True,
    )


def test_no_file_outside_targets_names_a_converted_target():
    source = Path(graphopt.__file__).parent
    names = "|".join(each.name for each in all_targets("export") if not each.runs_in_tensorflow)
    naming = [
        file.relative_to(source).as_posix()
        for file in source.rglob("*.py")
        if source / "targets" not in file.parents
        and re.search(rf"(?i)\b({names})\b", file.read_text())
    ]
    assert naming == []
