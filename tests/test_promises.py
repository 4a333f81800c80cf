"""A program written against a release keeps working, and what it stored opens whole.

Each folder in `released/` describes one release. Only public names appear here.
"""

import importlib
import inspect
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import graphopt
import graphopt.rewriting
from graphopt.cli.main import cli as command_group
from tests.support import placeholder, save_graph, save_model, weights

RELEASED = Path(__file__).with_name("released")
RELEASES = sorted(folder for folder in RELEASED.iterdir() if folder.is_dir())
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def each(pattern):
    """Runs a test on the matching files of every release."""
    files = [file for release in RELEASES for file in sorted(release.glob(pattern))]
    assert files, f"No release has {pattern}"
    return pytest.mark.parametrize("file", files, ids=[f"{f.parent.name}/{f.name}" for f in files])


def find(dotted):
    found = graphopt
    for name in dotted.split(".")[1:]:
        found = getattr(found, name, None)
    return found


def has_flag(command, flag, choice):
    found = command_group.commands.get(command)
    if found is None:
        return False
    with command_group.make_context("graphopt", [command]) as group:
        parameters = found.get_params(found.context_class(found, group))
    return any(
        choice is None or choice in getattr(parameter.type, "choices", [choice])
        for parameter in parameters
        if flag in (*parameter.opts, *parameter.secondary_opts)
    )


def has_pass(name, option, choice):
    found = {entry.name: entry for entry in graphopt.list_passes()}.get(name)
    if found is None or option is None:
        return found is not None
    if option not in found.options:
        return False
    return choice is None or choice in (found.options[option].choices or [choice])


def has_name(owner, name):
    found = find(owner)
    if found is None:
        return False
    if inspect.ismodule(found):
        return name in found.__all__ and hasattr(found, name)
    # A field without a default is only an annotation of its class.
    return hasattr(found, name) or any(name in inspect.get_annotations(c) for c in found.__mro__)


def has_argument(function, name, position):
    found = find(function)
    parameters = inspect.signature(found).parameters if found else {}
    if name not in parameters:
        return False
    kind = parameters[name].kind
    if position is None:
        return kind is not kind.POSITIONAL_ONLY
    return kind is kind.POSITIONAL_OR_KEYWORD and list(parameters).index(name) == int(position)


def has_module(name):
    return importlib.import_module(name) is not None


ARGUMENT = r"([\w.]+)\((\w+)\)(?: at (\d+))?"
FORMS = {
    r"graphopt ([\w-]+) (-[\w-]+)(?:=(.+))?": has_flag,
    r"pass ([\w-]+)(?::(\w+)(?:=(.+))?)?": has_pass,
    r"([\w.]+)\.(\w+)": has_name,
    ARGUMENT: has_argument,
    r"import ([\w.]+)": has_module,
}


def is_kept(line):
    for form, check in FORMS.items():
        if parts := re.fullmatch(form, line):
            return check(*parts.groups())
    raise ValueError(f"Not a promise: {line}")


@each("surface*.txt")
def test_every_name_argument_flag_and_pass_is_still_there(file):
    lines = file.read_text().splitlines()
    assert lines
    assert [line for line in lines if not is_kept(line)] == []


@pytest.mark.parametrize(
    "line",
    [
        "graphopt absent --json",
        "graphopt rewrite --absent",
        "graphopt export --to=absent",
        "pass absent",
        "pass freeze:absent",
        "pass precision:dtype=absent",
        "graphopt.absent",
        "graphopt.Absent.save",
        "graphopt.Model.absent",
        "graphopt.load(absent)",
        "graphopt.load(path) at 1",
        "graphopt.load(tags) at 1",
    ],
)
def test_a_broken_promise_would_be_noticed(line):
    assert not is_kept(line)


@each("surface*.txt")
def test_no_call_needs_an_argument_that_it_did_not_pass(file):
    positional = {}
    for line in file.read_text().splitlines():
        if (parts := re.fullmatch(ARGUMENT, line)) and parts[3]:
            positional.setdefault(parts[1], {"self"}).add(parts[2])
    assert positional
    assert [
        f"{function}({name})"
        for function, known in positional.items()
        for name, p in inspect.signature(find(function)).parameters.items()
        if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        if name not in known
    ] == []


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    """The lists of keys hold this model's ops, input and output."""
    kernel, bias = tf.Variable(weights(6, 3)), tf.Variable(weights(3))

    def serve(input_1):
        hidden = tf.nn.relu(tf.nn.bias_add(tf.reshape(input_1, [-1, 6]) @ kernel, bias))
        return {"softmax": tf.nn.softmax(hidden)}

    folder = tmp_path_factory.mktemp("classifier") / "model"
    return save_model(folder, serve, [None, 2, 3], kernel=kernel, bias=bias)


def test_the_shared_keyword_arguments_are_still_taken(classifier):
    said = []
    options = {"signature": "serving_default", "tags": "serve", "outputs": None, "train": False}
    options |= {"allow_side_effects": False, "progress": said.append}
    shaped = graphopt.estimate(classifier, shapes={"input_1": (5, 2, 3)}, **options)
    fed = graphopt.estimate(classifier, inputs={"input_1": weights(5, 2, 3)}, **options)
    assert shaped.macs == fed.macs == 5 * 6 * 3
    assert said


def test_errors_are_caught_by_the_same_clauses():
    for error in (graphopt.InputError, graphopt.PassError, graphopt.CheckError):
        assert issubclass(error, graphopt.GraphoptError)
    assert issubclass(graphopt.VerificationError, graphopt.CheckError)


def key_paths(value, prefix=""):
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, prefix)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield prefix + key
            yield from key_paths(item, f"{prefix}{key}.")


@each("*.keys")
def test_a_json_report_keeps_its_keys(file, cli, classifier, tmp_path):
    # Only a calibrated device says which TensorFlow it was measured with.
    device = min(RELEASED.glob("*/*.device.json"))
    arguments = {
        "cost": [classifier, "--device", device],
        "passes": [],
        "rewrite": [classifier, "--pass", "simplify", "-o", tmp_path / "out"],
        "verify": [classifier, classifier],
    }.get(file.stem, [classifier])
    code, out, err = cli(file.stem, *arguments, "--json")
    assert code == 0, err
    report = json.loads(out)
    assert (report["ok"], report["version"]) == (True, 1)
    assert set(file.read_text().split()) - set(key_paths(report)) == set()


def test_exit_codes_keep_their_meaning(cli, tmp_path, own_passes):
    @graphopt.register_pass("interrupted")
    def interrupted(context):
        raise KeyboardInterrupt

    sine = save_graph(tmp_path / "sin.pb", lambda: tf.sin(placeholder(3), "y"))
    cosine = save_graph(tmp_path / "cos.pb", lambda: tf.cos(placeholder(3), "y"))
    assert cli("inspect", sine).code == 0
    assert cli("verify", sine, cosine).code == 1
    assert cli("inspect", tmp_path / "absent.pb").code == 2
    assert cli("inspect", sine, "--absent").code == 2
    assert cli("rewrite", sine, "--pass", "interrupted", "--no-verify").code == 130


@each("*.md")
def test_the_examples_of_the_released_docs_run(file, own_passes, tmp_path, monkeypatch):
    save_model(tmp_path / "model", lambda x: tf.math.rsqrt(x * x + 1), [2, 3])
    monkeypatch.chdir(tmp_path)
    blocks = PYTHON_BLOCK.findall(file.read_text())
    assert blocks
    exec(compile("\n".join(blocks), str(file), "exec"), {"__name__": "example"})


def test_a_pass_may_edit_a_graph_as_the_docs_describe(own_passes, tmp_path):
    @graphopt.rewriting.register_pass("by-hand", "changes-model")
    def by_hand(context):
        (graph,) = context.graphs
        (negation,), (total,) = graph.find("Neg"), graph.find("AddV2")
        (x,) = negation.inputs
        assert (x.node.name, x.port, x.dtype) == ("x", 0, "float32")
        assert {reader.op for reader in x.readers} == {"Neg", "AddV2"}
        size = graph.add("Abs", "size", [x], {"T": negation.attr("T")})
        context.applied(negation, "made positive")
        context.declined(total, "left as it is")
        graph.redirect(negation.outputs[0], size.outputs[0])
        graph.remove(negation)
        graph.set_input(total, 1, size.outputs[0])
        graph.add_control(x.node, total)
        context.refresh()

    def build():
        x = placeholder(3)
        tf.add(-x, x, "y")

    result = graphopt.rewrite(save_graph(tmp_path / "g.pb", build), "by-hand", verify=False)
    assert (result.passes[0].applied, result.passes[0].declined) == (1, 1)
    assert result.model.to_text().splitlines()[1:] == ["size = Abs(x)", "y = AddV2(size, size, ^x)"]


@pytest.fixture(scope="module")
def block(tmp_path_factory):
    """A padded grouped convolution, a scale, a pointwise convolution, a layer norm and an MLP."""
    shapes = {"grouped": (3, 3, 1, 4), "scale": (4,), "pointwise": (1, 1, 4, 8), "dense": (8, 8)}
    held = {name: tf.Variable(weights(*shape)) for name, shape in shapes.items()}

    def serve(x):
        x = tf.nn.conv2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), held["grouped"], 1, "VALID")
        x = tf.nn.conv2d(x * held["scale"], held["pointwise"], 1, "SAME")
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        x = (x - mean) * tf.math.rsqrt(variance + 1e-3)
        return {"y": tf.nn.gelu(tf.tensordot(x, held["dense"], 1))}

    return save_model(tmp_path_factory.mktemp("block") / "model", serve, [1, 6, 6, 4], **held)


def answer(path):
    loaded = tf.saved_model.load(str(path))
    return loaded.signatures["serving_default"](x=tf.constant(weights(1, 6, 6, 4)))["y"].numpy()


@each("*.recipe.json")
def test_a_recipe_opens_whole(file, tmp_path):
    stored, recipe = json.loads(file.read_text()), graphopt.Recipe.load(file)
    assert [{"name": s.name, "options": s.options} for s in recipe.passes] == stored["passes"]
    for field in ("target", "tolerance", "measured"):
        assert getattr(recipe, field) == stored[field]
    recipe.save(tmp_path / "again.json")
    assert graphopt.Recipe.load(tmp_path / "again.json") == recipe


@each("*.recipe.json")
def test_a_recipe_replays(file, block, cli, tmp_path):
    output = tmp_path / "out"
    code, out, err = cli("rewrite", block, "--recipe", file, "-o", output, "--no-verify", "--json")
    assert code == 0, err
    reports, stored = json.loads(out)["passes"], json.loads(file.read_text())["passes"]
    assert [report["name"] for report in reports] == [step["name"] for step in stored]
    for report, step in zip(reports, stored, strict=True):
        used = {key: str(value).lower() for key, value in report["options"].items()}
        assert {key: str(value).lower() for key, value in step["options"].items()} == used
    assert any(report["applied"] for report in reports)
    np.testing.assert_allclose(answer(output), answer(block), atol=1e-4)


@each("*.device.json")
def test_a_device_profile_opens_whole_by_path_and_by_name(file, classifier):
    stored = json.loads(file.read_text())
    del stored["format"], stored["version"]
    folder = Path(os.environ["XDG_DATA_HOME"], "graphopt", "devices")
    folder.mkdir(parents=True)
    shutil.copy(file, folder / "desk.json")
    for source in (file, "desk"):
        estimate = graphopt.estimate(classifier, device=source)
        read = {field: getattr(estimate.device, field) for field in stored}
        assert json.loads(json.dumps(read)) == stored
        assert estimate.predicted_seconds > stored["call_seconds"]
