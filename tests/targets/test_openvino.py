"""OpenVINO's files, by either route, in its real runtime."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from graphopt.measure.request import Request
from graphopt.porting.converting import convert
from graphopt.search.schedule import Schedule
from graphopt.targets import find_target
from tests.support import run, save_model, weights

pytestmark = pytest.mark.usefixtures("in_process")
TARGET = find_target("openvino", "export")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    kernel = tf.Variable(weights(3, 3, 2, 4))

    def serve(x):
        y = tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME") + weights(4))
        return {"y": y, "again": y, "x": tf.tanh(x)}

    path = tmp_path_factory.mktemp("openvino") / "model"
    return save_model(path, serve, [None, 6, 6, 2], kernel=kernel)


def assert_same(model, converted, **feeds):
    want, got = run(model, **feeds), run(converted, **feeds)
    assert sorted(got) == sorted(want)
    for name in want:
        np.testing.assert_allclose(got[name], want[name], atol=1e-5, strict=True)


def test_an_export_is_verified_and_timed(model, tmp_path, cli):
    path = tmp_path / "model.xml"
    report = json.loads(cli("export", model, "--to", "openvino", "-o", path, "--json").out)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model.bin", "model.xml"]
    assert {each["runtime"] for each in report["verification"]["comparisons"]} == {"openvino"}
    assert "runtime-precision" in [caveat["kind"] for caveat in report["caveats"]]
    assert graphopt.verify(model, path).ok
    assert graphopt.bench(path, seconds=0).timings[0].runtime == "openvino"


@pytest.mark.parametrize("index", [0, 1])
def test_each_route_keeps_the_names_and_the_free_sizes(model, tmp_path, index):
    loaded = graphopt.load(model)
    convert(loaded, TARGET.routes(loaded.program)[index], tmp_path / "m.xml", Request())
    assert_same(model, tmp_path / "m.xml", x=weights(3, 6, 6, 2))


@pytest.mark.parametrize("index", [0, 1])
def test_the_usual_shapes_get_a_copy_and_others_still_run(model, tmp_path, index):
    loaded, path = graphopt.load(model), tmp_path / "m.xml"
    route = TARGET.routes(loaded.program)[index]
    convert(loaded, route, path, Request(), usual_shapes={"x": (2, 6, 6, 2)})
    assert path.read_text().count('type="Convolution"') == 2
    for batch in (1, 2, 3):
        assert_same(model, path, x=weights(batch, 6, 6, 2))


def test_inputs_give_an_export_its_usual_shapes(model, tmp_path):
    result = graphopt.export(
        model, "openvino", tmp_path / "m.xml", inputs={"x": weights(2, 6, 6, 2)}
    )
    assert 'type="If"' in result.output.read_text()


@pytest.mark.parametrize("index", [0, 1])
def test_ties_and_integer_quotients_are_tensorflows(tmp_path, index):
    def serve(x, n):
        return {"best": tf.math.top_k(x, 20).indices, "quotient": n // 3, "rest": n % -3}

    model = save_model(tmp_path / "model", serve, [None, 40], tf.TensorSpec([None], tf.int32))
    loaded = graphopt.load(model)
    convert(loaded, TARGET.routes(loaded.program)[index], tmp_path / "m.xml", Request())
    assert_same(model, tmp_path / "m.xml", x=weights(2, 40).round(), n=np.arange(-7, 8, dtype="i4"))


@pytest.mark.parametrize(
    ("rows", "is_pooled"), [([0, 2, 4], True), ([0, 3], True), ([0, 2], False), ([1, 3], False)]
)
def test_every_nth_pixel_is_taken_by_pooling(tmp_path, rows, is_pooled):
    def serve(x):
        return {"y": tf.gather(tf.gather(x, rows, axis=1), [0, 2, 4], axis=2)}

    model = save_model(tmp_path / "m", serve, [None, 5, 6, 3])
    result = graphopt.export(model, "openvino", tmp_path / "m.xml", verify=False)
    assert ('type="AvgPool"' in result.output.read_text()) == is_pooled
    assert_same(model, result.output, x=weights(2, 5, 6, 3))


def test_what_one_route_misreads_takes_the_other(tmp_path):
    model = save_model(tmp_path / "model", lambda x: tf.nn.lrn(x, 1, 2, 0.3), [None, 3, 3, 5])
    result = graphopt.export(model, "openvino", tmp_path / "m.xml")
    assert not any("passes for speed" in warning for warning in result.warnings)
    assert_same(model, result.output, x=weights(2, 3, 3, 5))


def test_a_search_times_both_routes(model, tmp_path, offering, monkeypatch):
    monkeypatch.setattr(Schedule, "duel_seconds", lambda _: 0)
    monkeypatch.setattr(Schedule, "confirm_seconds", lambda _: 0)
    offering("simplify")
    result = graphopt.optimize(model, target="openvino", output=tmp_path / "out")
    assert (result.output, result.recipe.target) == (tmp_path / "out.xml", "openvino")
    timed = [trial.change.rpartition(", ")[2] for trial in result.trials if trial.gain]
    assert timed[:2] == ["from the SavedModel", "from ONNX"]
    assert_same(model, result.output, x=weights(3, 6, 6, 2))


def test_foreign_weights_are_not_replaced(model, tmp_path):
    (tmp_path / "m.bin").write_text("mine")
    with pytest.raises(graphopt.InputError, match=r"m\.bin already exists"):
        graphopt.export(model, "openvino", tmp_path / "m.xml", verify=False)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_only_an_op_that_neither_route_has_blocks(tmp_path):
    def serve(x):
        return tf.raw_ops.Bucketize(input=tf.linalg.solve(x, x), boundaries=[0.0])

    model = save_model(tmp_path / "model", serve, [3, 3])
    assert [blocker.op for blocker in graphopt.inspect(model, "openvino").blockers] == [
        "MatrixSolve"
    ]


def test_another_xml_file_is_refused_briefly(tmp_path, cli):
    (tmp_path / "page.xml").write_text('<?xml version="1.0"?><page/>')
    outcome = cli("bench", tmp_path / "page.xml")
    assert (outcome.code, "page.xml" in outcome.err, "src/" in outcome.err) == (2, True, False)


def test_the_import_leaves_telemetry_out(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('telemetry was imported')")
    code = "from graphopt.targets.openvino import library; library.imported()"
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=False).returncode == 0
