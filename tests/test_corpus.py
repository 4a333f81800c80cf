"""Other people's models survive a rewrite. Plain TensorFlow is the judge, not graphopt."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

import graphopt

FOLDER = os.environ.get("GRAPHOPT_CORPUS")
MANIFEST = json.loads(Path(FOLDER, "manifest.json").read_text()) if FOLDER else []
MAIN_JOB = ["depthwise", "simplify"]
REWRITTEN_FILES = {"saved_model.pb", "saved_model.pbtxt", "fingerprint.pb"}


def models(wanted):
    chosen = [entry for entry in MANIFEST if wanted(entry)]
    return pytest.mark.parametrize("entry", chosen, ids=[entry["name"] for entry in chosen])


def is_saved_model(entry):
    return entry["kind"].startswith("savedmodel")


def is_quick(entry):
    """TensorFlow takes many seconds to load the two largest graphs."""
    graph_file = Path(FOLDER, entry["path"], "saved_model.pb")
    return not graph_file.exists() or graph_file.stat().st_size < 1_000_000


def feeds_of(corpus, entry):
    if entry["feeds"]:
        with np.load(corpus / entry["feeds"]) as stored:
            return {k: v.astype(object) if v.dtype.kind == "S" else v for k, v in stored.items()}
    random = np.random.default_rng(0)
    return {
        name: random.uniform(0, 1, spec["shape"]).astype(spec["dtype"])
        for name, spec in entry["inputs"].items()
    }


def call_options(entry):
    if is_saved_model(entry):
        return {"tags": entry["tags"], "signature": entry["signature"]}
    return {"outputs": [*entry["outputs"], *(entry.get("init_ops") or ())]}


def session():
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    return tf.compat.v1.Session(graph=tf.Graph(), config=config)


def run_graph(path, entry, feeds):
    graph_def = tf.compat.v1.GraphDef()
    if entry["kind"] == "graphdef-text":
        text_format.Merge(path.read_text(), graph_def)
    else:
        graph_def.ParseFromString(path.read_bytes())
    for node in graph_def.node:
        if node.op == "RandomUniform":
            node.attr["seed"].i = 1
    with session() as running:
        tf.import_graph_def(graph_def, name="")
        running.run(entry.get("init_ops") or [])
        return running.run(entry["outputs"], feeds)


def run_session(path, entry, feeds):
    """Two calls, since some models carry state from one to the next."""
    with session() as running:
        meta = tf.compat.v1.saved_model.load(running, entry["tags"], str(path))
        signature = meta.signature_def[entry["signature"]]
        fed = {signature.inputs[name].name: value for name, value in feeds.items()}
        fetches = [signature.outputs[name].name for name in entry["outputs"]]
        return [*running.run(fetches, fed), *running.run(fetches, fed)]


def run_tf2(path, entry, feeds):
    loaded = tf.saved_model.load(str(path), tags=entry["tags"])
    tensors = {name: tf.constant(value) for name, value in feeds.items()}
    calls = [loaded.signatures[entry["signature"]](**tensors) for _ in range(2)]
    return [outputs[name].numpy() for outputs in calls for name in entry["outputs"]]


def outputs_in_each_loader(path, entry, feeds):
    if not is_saved_model(entry):
        return run_graph(path, entry, feeds)
    loaders = {"session": run_session, "tf2": run_tf2}
    working = [run for name, run in loaders.items() if entry["loaders"][name] == "ok"]
    return [output for run in working for output in run(path, entry, feeds)]


def assert_same(expected, actual, tolerance=1e-4):
    for want, got in zip(map(np.asarray, expected), map(np.asarray, actual), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind == "f":
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(got, want)


def side_files(folder):
    return {
        file.relative_to(folder): file.read_bytes()
        for file in folder.rglob("*")
        if file.is_file() and file.name not in REWRITTEN_FILES
    }


def exact_passes():
    """Those that need no option. `simplify` comes first, since it lays patterns bare."""
    others = [
        entry.name
        for entry in graphopt.list_passes()
        if entry.fidelity == "exact" and not entry.changes_signature
        if entry.run.__module__.startswith("graphopt.")
        if not any(option.required for option in entry.options.values())
    ]
    return ["simplify", *others]


@models(lambda entry: entry["runs"])
def test_outputs_and_side_files_stay_the_same(corpus, entry, tmp_path):
    original, feeds = corpus / entry["path"], feeds_of(corpus, entry)
    expected = outputs_in_each_loader(original, entry, feeds)
    options = {**call_options(entry), "inputs": feeds}
    for number, passes in enumerate([[], MAIN_JOB]):
        source, output = tmp_path / "source", tmp_path / f"result{number}"
        (shutil.copytree if is_saved_model(entry) else shutil.copyfile)(original, source)
        verify = bool(passes) and is_quick(entry)
        graphopt.rewrite(source, passes, output=output, verify=verify, **options)
        source.rename(tmp_path / f"moved{number}")  # The result must stand on its own.
        assert_same(expected, outputs_in_each_loader(output, entry, feeds))
        if is_saved_model(entry):
            assert side_files(output) == side_files(original)


@models(lambda entry: entry["runs"] and is_quick(entry))
def test_every_exact_pass_in_a_row_keeps_the_outputs(corpus, entry, tmp_path):
    original, feeds, output = corpus / entry["path"], feeds_of(corpus, entry), tmp_path / "o"
    options = {**call_options(entry), "inputs": feeds}
    graphopt.rewrite(original, exact_passes(), output=output, verify=False, **options)
    expected, actual = (outputs_in_each_loader(path, entry, feeds) for path in (original, output))
    # Rounding MTCNN's image by one unit already moves its scores by 1e-4 of their scale.
    assert_same(expected, actual, tolerance=3e-4)


@models(lambda entry: entry["runs"] and is_quick(entry))
def test_the_main_job_needs_no_options(corpus, entry, tmp_path, cli):
    passes = [f"--pass={name}" for name in MAIN_JOB]
    code, out, err = cli("rewrite", corpus / entry["path"], *passes, "-o", tmp_path / "o")
    assert (code, "Verified" in out) == (0, True), out + err


@models(lambda entry: not entry["runs"])
def test_models_that_do_not_run_are_still_rewritten(corpus, entry, tmp_path, cli):
    original, copy = corpus / entry["path"], tmp_path / "copy"
    assert cli("rewrite", original, "--no-verify", "-o", copy).code == 0
    before, after = graphopt.load(original), graphopt.load(copy)
    assert sorted(after.to_text().splitlines()) == sorted(before.to_text().splitlines())
    assert after.program.meta == before.program.meta
    if is_saved_model(entry):
        assert side_files(copy) == side_files(original)
    graphopt.rewrite(before, MAIN_JOB, output=tmp_path / "simplified", verify=False)
    assert graphopt.load(tmp_path / "simplified").signatures == before.signatures


@models(lambda entry: not entry["runs"] and is_saved_model(entry))
def test_verifying_a_model_that_does_not_run_says_what_to_do(corpus, entry, tmp_path, cli):
    code, _, err = cli("rewrite", corpus / entry["path"], "-o", tmp_path / "o")
    assert (code, "--no-verify" in err) == (2, True), err
    assert not (tmp_path / "o").exists()


@models(lambda entry: "trained" in entry["features"] and "v1-while" in entry["features"])
@pytest.mark.parametrize("target", ["onnx", "tflite"])
def test_a_tf1_loop_exports_whole_or_behind_its_front(corpus, entry, tmp_path, target, in_process):
    options = {**call_options(entry), "inputs": feeds_of(corpus, entry)}
    front = tmp_path / "front" if "string-input" in entry["features"] else None
    result = graphopt.export(corpus / entry["path"], target, tmp_path / "o", front=front, **options)
    assert result.verification.ok


@models(lambda entry: "unregistered-op" in entry["features"])
def test_a_model_that_does_not_run_still_gets_a_verdict(corpus, entry, cli, in_process):
    code, out, err = cli("inspect", corpus / entry["path"], "--target", "onnx")
    assert (code, "the target onnx" in out.splitlines()[0]) == (0, True), err
