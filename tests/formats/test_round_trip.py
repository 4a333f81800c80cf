"""Kinds of model that the corpus lacks, or that have to work without it."""

import shutil

import networkx as nx
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

import graphopt
from tests.support import op_counts, placeholder, rewrite, run, save_graph, save_model, weights

v1 = tf.compat.v1
MAIN_JOB = ("depthwise", "simplify")
TEXT_GRAPH = """\
# A comment, with an accent: é
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "y" op: "Neg" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    kernel = tf.Variable(weights(3, 2))
    layer = tf.function(lambda x: x @ kernel)
    folder = tmp_path_factory.mktemp("saved") / "model"
    return save_model(folder, lambda x: layer(x), [None, 3], kernel=kernel)


@pytest.mark.parametrize(
    "data",
    [
        TEXT_GRAPH.encode(),
        TEXT_GRAPH.encode("utf-8-sig"),
        TEXT_GRAPH.encode("utf-16"),
        TEXT_GRAPH.encode("cp1252"),
        TEXT_GRAPH.replace("\n", "\r\n").encode(),
        TEXT_GRAPH.replace("\n", "\r").encode(),
    ],
    ids=["plain", "bom", "utf-16", "cp1252", "crlf", "cr"],
)
def test_a_text_graph_is_told_by_its_content_and_stays_text(tmp_path, data):
    (tmp_path / "graph.pb").write_bytes(data)
    output = graphopt.load(tmp_path / "graph.pb").save(tmp_path / "out.pb")
    parsed = (text_format.Parse(text, v1.GraphDef()) for text in (output.read_text(), TEXT_GRAPH))
    assert next(parsed).node == next(parsed).node


def test_a_binary_graph_under_a_text_name_stays_binary(tmp_path):
    path = save_graph(tmp_path / "graph.pbtxt", lambda: -placeholder(3))
    output = graphopt.load(path).save(tmp_path / "out.pbtxt")
    assert v1.GraphDef.FromString(output.read_bytes()) == v1.GraphDef.FromString(path.read_bytes())


def test_the_graph_file_or_a_serving_folder_names_the_model(saved, tmp_path):
    serving = tmp_path / "mes modèles"
    for version in ("9", "10"):
        shutil.copytree(saved, serving / version)
    assert graphopt.load(serving).source.name == "10"
    assert graphopt.load(serving / "9" / "saved_model.pb").source.name == "9"
    assert graphopt.rewrite(serving, MAIN_JOB, output=tmp_path / "résultat 1").verification.ok


def test_graphs_are_networkx_graphs_with_ports(saved):
    model = graphopt.load(saved)
    assert all(isinstance(g, nx.MultiDiGraph) for g in (model.graph, *model.functions.values()))
    (layer,) = (g for g in model.functions.values() if "matmul" in g)
    assert sorted(data["slot"] for *_, data in layer.in_edges("matmul", data=True)) == [0, 1]


def test_variables_and_dynamic_sizes_stay_and_the_fingerprint_is_new(saved, tmp_path):
    output = rewrite(saved, *MAIN_JOB).save(tmp_path / "out")
    loaded = tf.saved_model.load(str(output))
    loaded.kernel.assign(np.ones((3, 2)))
    assert loaded.serve(tf.ones([5, 3])).numpy().tolist() == [[3, 3]] * 5
    old, new = (tf.saved_model.experimental.read_fingerprint(str(p)) for p in (saved, output))
    assert new.saved_model_checksum != old.saved_model_checksum
    assert new.checkpoint_hash == old.checkpoint_hash


def test_every_meta_graph_is_rewritten_unless_tags_choose_one(tmp_path):
    builder = v1.saved_model.Builder(str(tmp_path / "m"))
    with v1.Session(graph=tf.Graph()) as session:
        x = placeholder(None, 5, 5, 2)
        y = tf.nn.conv2d(x, v1.Variable(weights(3, 3, 1, 2), use_resource=False), 1, "SAME")
        session.run(v1.global_variables_initializer())
        signatures = {"serving_default": v1.saved_model.predict_signature_def({"x": x}, {"y": y})}
        builder.add_meta_graph_and_variables(session, ["train"], signatures)
        builder.add_meta_graph(["serve"], signatures)
    builder.save()

    def converted(**options):
        output = rewrite(tmp_path / "m", "depthwise", **options).save(tmp_path / "o", force=True)
        return [op_counts(graphopt.load(output, tags=t))["Conv2D"] == 0 for t in ("train", "serve")]

    assert converted() == [True, True]
    assert converted(tags="serve") == [False, True]


def test_tables_assets_and_shards_outlive_the_original(tmp_path):
    (tmp_path / "words.txt").write_text("a\nhello\n")
    initialiser = tf.lookup.TextFileInitializer(
        str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1
    )
    module = tf.Module()
    module.table = tf.lookup.StaticHashTable(initialiser, 2)
    module.rows = tf.Variable(weights(3, 200))
    module.serve = tf.function(
        lambda words: tf.gather(module.rows, module.table.lookup(words)),
        input_signature=[tf.TensorSpec([None], tf.string)],
    )
    sharding = tf.train.experimental.MaxShardSizePolicy(1000)
    options = tf.saved_model.SaveOptions(experimental_sharding_callback=sharding)
    tf.saved_model.save(module, str(tmp_path / "m"), module.serve, options)
    output = rewrite(tmp_path / "m", *MAIN_JOB, "freeze").save(tmp_path / "out")
    shutil.rmtree(tmp_path / "m")
    (tmp_path / "words.txt").unlink()
    assert len(list(output.glob("variables/*.data-*"))) > 1
    (rows,) = run(output, words=np.array([b"hello", b"other"], object)).values()
    np.testing.assert_array_equal(rows, weights(3, 200)[1:])


@pytest.mark.parametrize(
    ("spec", "function"),
    [
        (tf.SparseTensorSpec([None, 4]), lambda x: tf.sparse.reduce_sum(x, 1) * 1.0),
        (tf.RaggedTensorSpec([None, None]), lambda x: tf.reduce_sum(x, 1) * 1.0),
    ],
    ids=["sparse", "ragged"],
)
def test_composite_inputs_are_generated_and_verified(tmp_path, spec, function):
    module = tf.Module()
    module.serve = tf.function(function, input_signature=[spec])
    tf.saved_model.save(module, str(tmp_path / "m"), module.serve)
    assert rewrite(tmp_path / "m", "simplify").passes[0].applied


def test_a_channels_first_graph_runs_the_same(tmp_path):
    def build():
        tf.nn.bias_add(tf.identity(placeholder(None, 3, 4, 4)), weights(3), "NCHW", "y")

    assert rewrite(save_graph(tmp_path / "g.pb", build), *MAIN_JOB).passes[1].applied == 1


def test_an_unregistered_op_passes_through_with_its_attributes(tmp_path):
    custom = """node { name: "z" op: "Unheard" input: "y" attr { key: "level" value { i: 3 } } }
    node { name: "w" op: "Identity" input: "z:2" attr { key: "T" value { type: DT_FLOAT } } }"""
    (tmp_path / "g.pbtxt").write_text(TEXT_GRAPH + custom)
    result = graphopt.rewrite(tmp_path / "g.pbtxt", MAIN_JOB, verify=False)
    assert result.model.to_text().splitlines()[2:] == [
        "z = Unheard(y) {level=3}",
        "w = Identity(z:2)",
    ]
    with pytest.raises(graphopt.InputError, match=r"Unheard is not registered.*--load-library"):
        graphopt.rewrite(tmp_path / "g.pbtxt", MAIN_JOB)


def test_keras_metadata_brings_a_warning(saved, tmp_path):
    shutil.copytree(saved, tmp_path / "m")
    (tmp_path / "m" / "keras_metadata.pb").write_bytes(b"")
    (warning,) = graphopt.rewrite(tmp_path / "m", "simplify", verify=False).warnings
    assert "ignores graph edits" in warning


def test_a_loaded_graph_still_honours_outputs_and_feeds(tmp_path):
    def build():
        tf.sin(tf.identity(tf.identity(placeholder(3), "fed") * 1.0, "middle"))

    model = graphopt.load(save_graph(tmp_path / "g.pb", build))
    result = rewrite(model, "simplify", inputs={"fed": weights(3)}, outputs="middle")
    assert result.model.to_text().splitlines()[1:] == [
        "fed = Identity(x)",
        "middle = Identity(fed)",
    ]
