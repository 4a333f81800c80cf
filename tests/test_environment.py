"""The main commands on whichever TensorFlow is installed. `make test` runs it on the oldest too."""

import importlib.metadata
import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from tests.support import op_counts, run, save_model, weights

SETUP = runpy.run_path(str(Path(__file__).parents[1] / "setup.py"))
IMAGES = weights(2, 8, 8, 4)

WITHOUT_POSIX = """
import os, select, sys
import numpy, psutil  # They use these names on Linux only.
sys.modules["resource"] = None
del select.select
for name in "pread sysconf uname fork register_at_fork sched_getaffinity getuid killpg".split():
    delattr(os, name)
"""
WITHOUT_CONVERTERS = """
import sys
sys.modules.update(dict.fromkeys(["onnx", "onnxruntime", "tf2onnx", "ai_edge_litert", "openvino"]))
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    grouped, dense = tf.Variable(weights(3, 3, 1, 4)), tf.Variable(weights(4, 3))

    def serve(x):
        features = tf.nn.gelu(tf.nn.conv2d(x, grouped, 1, "SAME"))
        return {"y": tf.reduce_mean(features, [1, 2]) @ dense}

    folder = tmp_path_factory.mktemp("environment") / "model"
    return save_model(folder, serve, [None, 8, 8, 4], grouped=grouped, dense=dense)


def assert_same(result, model):
    np.testing.assert_allclose(run(result, x=IMAGES)["y"], run(model, x=IMAGES)["y"], atol=1e-4)


def command(start_up, tmp_path, monkeypatch, *arguments):
    """In a process that runs `start_up` first, as its workers do."""
    (tmp_path / "sitecustomize.py").write_text(start_up)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    line = [sys.executable, "-m", "graphopt", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, check=False)


def test_rewrite_and_cost(model, tmp_path):
    result = graphopt.rewrite(model, ["depthwise", "simplify"], output=tmp_path / "out")
    assert op_counts(result.model)["DepthwiseConv2dNative"] == 1
    assert result.caveats == []
    assert_same(result.output, model)
    assert graphopt.estimate(model).macs == 8 * 8 * 4 * 9 + 4 * 3


def test_optimize_for_serving(model, tmp_path):
    result = graphopt.optimize(
        model, output=tmp_path / "out", target="serving", budget=8, inputs={"x": IMAGES}
    )
    assert [trial for trial in result.trials if "bug" in trial.reason] == []
    assert (result.output / "assets.extra" / "tf_serving_warmup_requests").stat().st_size
    assert_same(result.output, model)


@pytest.mark.parametrize("target", ["onnx", "tflite"])
def test_export(model, tmp_path, target):
    result = graphopt.export(model, target, tmp_path / f"model.{target}")
    assert result.verification.ok
    assert_same(result.output, model)


def test_a_file_of_the_installed_keras(tmp_path):
    keras = tf.keras
    layers = [keras.Input((8, 8, 4)), keras.layers.Conv2D(4, 3, groups=4), keras.layers.Flatten()]
    keras.Sequential(layers).save(file := str(tmp_path / "model.keras"))
    result = graphopt.rewrite(file, ["depthwise"])
    assert (result.passes[0].applied, result.verification.ok) == (1, True)


def test_without_the_names_that_only_posix_has(model, tmp_path, monkeypatch):
    arguments = "rewrite", model, "-p", "depthwise", "-o", tmp_path / "out", "--bench", "--json"
    done = command(WITHOUT_POSIX, tmp_path, monkeypatch, *arguments)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["verification"]["ok"]
    assert all(timing["peak_memory_bytes"] > 0 for timing in report["bench"]["timings"])


def test_only_an_export_needs_its_converter(model, tmp_path, monkeypatch):
    (tmp_path / "all.py").write_text(
        "import graphopt, sys\n"
        "graphopt.list_passes(), graphopt.estimate(sys.argv[2], advice=True)\n"
        "graphopt.rewrite(sys.argv[2], ['depthwise'], verify=False)\n"
    )
    arguments = "export", model, "--to", "onnx", "-o", tmp_path / "out.onnx"
    done = command(
        WITHOUT_CONVERTERS, tmp_path, monkeypatch, *arguments, "--import", tmp_path / "all.py"
    )
    assert done.returncode == 2
    assert "A package is missing" in done.stderr
    assert "onnx" in done.stderr


def test_this_environment_has_one_tensorflow():
    assert len(importlib.metadata.packages_distributions()["tensorflow"]) == 1


def installed(folder, name, version):
    (info := folder / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    return [str(folder)]


@pytest.mark.parametrize("name", ["tensorflow", "tensorflow-cpu", "tensorflow-macos"])
def test_installing_keeps_the_users_tensorflow(tmp_path, name):
    assert SETUP["tensorflow_requirement"](installed(tmp_path, name, "2.15.1")) == f"{name}==2.15.1"


def test_installing_brings_one_where_there_is_none(tmp_path, monkeypatch):
    folders = installed(tmp_path, "tensorflow-hub", "0.16.1")
    assert SETUP["tensorflow_requirement"](folders) == "tensorflow>=2.15"
    monkeypatch.setenv("GRAPHOPT_TENSORFLOW", "tensorflow-cpu")
    assert SETUP["tensorflow_requirement"](folders) == "tensorflow-cpu"


def test_installing_does_not_replace_one_that_is_too_old(tmp_path):
    with pytest.raises(SystemExit, match="environment of its own"):
        SETUP["tensorflow_requirement"](installed(tmp_path, "tensorflow", "2.9.3"))


def test_keras_2_gets_the_checks_that_its_safe_mode_lacks(tmp_path):
    keras = tf.keras if tf.__version__.startswith("2.15.") else importlib.import_module("tf_keras")
    (words := tmp_path / "words.txt").write_text("secret")
    lookup = keras.layers.StringLookup(vocabulary=str(words))
    keras.Sequential([keras.Input((1,), dtype="string"), lookup]).save(str(tmp_path / "m.keras"))
    with pytest.raises(graphopt.InputError, match="path of a vocabulary file"):
        graphopt.load(tmp_path / "m.keras")
