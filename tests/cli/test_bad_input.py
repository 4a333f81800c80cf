"""Each mistake ends with exit 2, a few lines that name the cause, and no output."""

import json
import shutil

import numpy as np
import onnx
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import graphopt
from tests.support import placeholder, save_graph, save_model, weights

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
SHARD = "variables/variables.data-00000-of-00001"
FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    kernel = tf.Variable(weights(30, 20))
    folder = tmp_path_factory.mktemp("pristine") / "model"
    return save_model(folder, lambda x: x @ kernel, [None, 30], kernel=kernel)


@pytest.fixture
def model(pristine, tmp_path):
    return shutil.copytree(pristine, tmp_path / "model")


@pytest.fixture
def refusal(cli, tmp_path):
    def rewrite(*arguments):
        before = sorted(tmp_path.rglob("*"))
        code, out, err = cli("rewrite", *arguments)
        assert (code, out) == (2, "")
        assert len(err.splitlines()) <= 4 and "Unexpected" not in err
        assert sorted(tmp_path.rglob("*")) == before
        return err

    return rewrite


def text_node(name, op, *inputs):
    wiring = " ".join(f'input: "{source}"' for source in inputs)
    return f'node {{ name: "{name}" op: "{op}" {wiring} {FLOAT} }}\n'.encode()


def onnx_model():
    graph = onnx.helper.make_graph([onnx.helper.make_node("Relu", ["x"], ["y"])], "g", [], [])
    return onnx.helper.make_model(graph).SerializeToString()


FILES = {
    "empty": (b"", "is empty"),
    "lfs": (LFS_POINTER, "git lfs pull"),
    "html": (b"\n<!DOCTYPE html><html><body>404</body></html>", "HTML page"),
    "json": (b'{"format": "graph-model"}', "not a TensorFlow graph"),
    "noise": (np.random.default_rng(0).bytes(500), "not a TensorFlow graph"),
    "gzip": (b"\x1f\x8b\x08\x00", "Unpack it"),
    "onnx": (onnx_model(), "model for onnx"),
    "tflite": (b"\x1c\x00\x00\x00TFL3\x14\x00", "model for tflite"),
    "cut keras": (b"PK\x03\x04" + bytes(26) + b"metadata.json", "Keras"),
    "cut h5": (b"\x89HDF\r\n\x1a\n" + bytes(40), "Keras"),
    "cut text": (text_node("a", "Neg", "b")[:-9], "line:column"),
    "dangling": (text_node("a", "Neg", "gone"), "dangling input gone"),
    "bad port": (text_node("a", "Neg", "b:3") + text_node("b", "Placeholder"), "has 1 output"),
    "cycle": (text_node("a", "Neg", "b") + text_node("b", "Neg", "a"), "cycle"),
    "twins": (text_node("a", "Placeholder") * 2, "Two nodes are named a"),
    "arity": (text_node("a", "AddV2", "b") + text_node("b", "Placeholder"), "takes 2"),
    "nested": (b"node { attr { value { func { " + b"attr { value { func { " * 2000, "too deeply"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_no_graph(tmp_path, refusal, name):
    data, cause = FILES[name]
    (tmp_path / "model.pb").write_bytes(data)
    assert cause in refusal(tmp_path / "model.pb")


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("saved_model.pb", lambda data: data[: len(data) // 2], "truncated"),
        ("saved_model.pb", lambda _: LFS_POINTER, "git lfs pull"),
        ("saved_model.pb", None, "holds no saved_model.pb"),
        (SHARD, lambda data: data[:-1], "is truncated"),
        (SHARD, lambda _: LFS_POINTER, "git lfs pull"),
        (SHARD, None, "is missing"),
        ("variables/variables.index", lambda data: data[:-5], "truncated or corrupt"),
        ("variables/variables.index", None, "is missing"),
    ],
)
def test_a_damaged_saved_model_even_without_verification(model, refusal, file, damage, cause):
    data = (model / file).read_bytes()
    (model / file).unlink()
    if damage:
        (model / file).write_bytes(damage(data))
    assert cause in refusal(model, "--no-verify")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--pass", "depthwize"], "Did you mean depthwise?"),
        (["--pass", "depthwise:fast=1"], "has no option fast"),
        (["--pass", "freeze:max_bytes=lots"], "max_bytes=INT"),
        (["--pass", "freeze:4096"], "key=value"),
        (["--signature", "predict"], "Choose from: serving_default"),
        (["--tags", "train"], "Use --tags with: serve"),
        (["--outputs", "nothing"], "cut:outputs=nothing"),
        (["--shape", "x"], "NAME=1,224,224,3"),
        (["--shape", "x=1,31"], "the model takes [?,30]"),
        (["--shape", "y=1,30"], "Its inputs are: x"),
        (["--shape", "x=1000000000,30"], "would exceed"),
        (["--inputs", "missing.npz"], "does not exist"),
        (["--import", "no_such_module"], "Cannot import"),
        (["--load-library", "missing.so"], "Cannot load the op library"),
        (["--frobnicate"], "No such option"),
    ],
)
def test_a_wrong_option(model, refusal, arguments, cause):
    assert cause in refusal(model, *arguments)


@pytest.mark.parametrize("skip", [[], ["--no-verify"]])
@pytest.mark.parametrize(
    ("feeds", "cause"),
    [
        ({"y": weights(1, 30)}, "no input named y"),
        ({"x": weights(1, 29)}, "has shape [1,29]"),
        ({"x": np.full((1, 30), "a")}, "has dtype"),
        ({"x": np.zeros((1, 30), np.complex64)}, "has dtype complex64"),
        ({"x": np.array([{}], object)}, "Cannot read"),
    ],
)
def test_wrong_feeds(model, tmp_path, refusal, feeds, cause, skip):
    np.savez(tmp_path / "feeds.npz", **feeds)
    assert cause in refusal(model, "--inputs", tmp_path / "feeds.npz", *skip)


def test_the_output_never_touches_the_input(model, tmp_path, refusal):
    (tmp_path / "link").symlink_to(model)
    assert "is the input itself" in refusal(model, "-o", model, "--force")
    assert "is the input itself" in refusal(model, "-o", tmp_path / "link", "--force")
    assert "inside the input" in refusal(model / "saved_model.pb", "-o", model / "new", "--force")
    assert "contains the input" in refusal(model, "-o", tmp_path, "--force")


def test_force_replaces_only_a_model(model, tmp_path, refusal):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "thesis.txt").write_text("only copy")
    assert "--force" in refusal(model, "-o", tmp_path / "notes")
    assert "folder of other files" in refusal(model, "-o", tmp_path / "notes", "--force")


def nested_calls(depth):
    graph_def = tf.compat.v1.GraphDef()
    graph_def.node.add(name="x", op="Placeholder").attr["dtype"].type = 1
    graph_def.node.add(name="y", op=f"f{depth - 1}", input=["x"])
    for level in range(depth):
        function = graph_def.library.function.add(ret={"b": "n:b:0" if level else "a"})
        function.signature.name = f"f{level}"
        function.signature.input_arg.add(name="a", type=1)
        function.signature.output_arg.add(name="b", type=1)
        if level:
            function.node_def.add(name="n", op=f"f{level - 1}", input=["a"])
    return graph_def.SerializeToString()


def test_nesting_works_up_to_its_limit_and_is_refused_beyond(tmp_path, refusal):
    path = tmp_path / "g.pb"
    path.write_bytes(nested_calls(100))
    assert not graphopt.rewrite(path, ["depthwise", "freeze", "simplify"]).model.functions
    path.write_bytes(nested_calls(101))
    assert "more than 100 levels" in refusal(path, "--no-verify")


def test_a_constant_that_expands_without_bound_is_never_expanded(tmp_path, refusal):
    path = save_graph(tmp_path / "g.pb", lambda: placeholder() + tf.exp(tf.constant(1.0, name="c")))
    graph_def = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    for _ in range(2):
        graph_def.node[1].attr["value"].tensor.tensor_shape.dim.add(size=1 << 20)
    path.write_bytes(graph_def.SerializeToString())
    assert "over the limit of 2048 MiB" in refusal(path, "--pass", "simplify")
    assert graphopt.rewrite(path, "simplify", verify=False).passes[0].declined == 1


@given(st.lists(st.tuples(st.floats(0, 1, exclude_max=True), st.integers(0, 255)), max_size=3))
def test_corrupt_bytes_give_a_model_or_a_refusal(pristine, tmp_path_factory, changes):
    folder = shutil.copytree(pristine, tmp_path_factory.mktemp("corrupt") / "model")
    data = bytearray((folder / "saved_model.pb").read_bytes())
    for position, byte in changes:
        data[int(position * len(data))] = byte
    (folder / "saved_model.pb").write_bytes(data)
    try:
        graphopt.rewrite(folder, ["depthwise", "simplify"], verify=False).save(folder.parent / "o")
    except graphopt.InputError as error:
        assert str(error).endswith(".")
    else:
        assert graphopt.load(folder.parent / "o").functions


@pytest.mark.parametrize("command", ["optimize", "advise"])
def test_a_negative_budget_is_refused_in_json_too(cli, model, command):
    code, out, _ = cli(command, model, "--budget", -1, "--json")
    assert code == 2 and "budget is -1" in json.loads(out)["error"]


def test_only_a_command_that_can_skip_the_run_offers_it(cli, tmp_path):
    def build():
        with tf.control_dependencies([tf.io.write_file(str(tmp_path / "note"), "text")]):
            tf.sin(tf.identity(placeholder(2)) + 0, "y")

    model = save_graph(tmp_path / "g.pb", build)
    rewriting = cli("rewrite", model, "-p", "simplify", "-o", tmp_path / "out.pb")
    profiling = cli("profile", model)
    for outcome in (rewriting, profiling):
        assert outcome.code == 2 and "--allow-side-effects" in outcome.err
    assert "--no-verify" in rewriting.err and "--no-verify" not in profiling.err
