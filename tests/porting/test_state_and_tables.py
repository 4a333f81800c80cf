import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import graphopt
from tests.passes.surgery.test_expose_state import UPDATES, stateful_model
from tests.porting.test_export import RUNTIMES, exported
from tests.support import placeholder, run, save_model, weights

pytestmark = pytest.mark.usefixtures("in_process")
FRAMES = [weights(1, 1, 4, seed=seed) for seed in range(3)]


@pytest.fixture(scope="module")
def streaming(tmp_path_factory):
    frame, path = keras.Input(batch_shape=(1, 1, 4)), tmp_path_factory.mktemp("streaming") / "m"
    net = keras.Model(frame, keras.layers.LSTM(5, stateful=True)(frame))
    net.export(path, verbose=False, input_signature=[tf.TensorSpec((1, 1, 4), name="frame")])
    loaded = tf.saved_model.load(path)
    return path, [loaded.serve(frame).numpy() for frame in FRAMES]


def test_onnx_takes_and_returns_the_state(streaming, tmp_path):
    model, expected = streaming
    result = graphopt.export(model, "onnx", tmp_path / "m.onnx")
    session, state = onnxruntime.InferenceSession(result.output), dict(np.load(result.state))
    assert len(result.verification.comparisons) > 1
    for frame, want in zip(FRAMES, expected, strict=True):
        got, *later = session.run(
            ["output_0", *(f"{k}_next" for k in state)], {"frame": frame, **state}
        )
        np.testing.assert_allclose(got, want, atol=1e-6)
        state = dict(zip(state, later, strict=True))
    assert graphopt.verify(model, result.output).ok


def test_tflite_keeps_the_state_in_variables(streaming, tmp_path):
    model, expected = streaming
    result = graphopt.export(model, "tflite", tmp_path / "m.tflite")
    assert (result.state, list(result.signature.inputs), result.caveats) == (None, ["frame"], [])
    entry = Interpreter(str(result.output)).get_signature_runner()
    np.testing.assert_allclose([entry(frame=f)["output_0"] for f in FRAMES], expected, atol=1e-6)


@pytest.mark.parametrize("update", ["loop", "branch", "slice"])
@pytest.mark.parametrize("target", RUNTIMES)
def test_updates_inside_control_flow(tmp_path, target, update):
    exported(stateful_model(tmp_path / "m", UPDATES[update]), target, tmp_path)


def table_model(folder):
    (folder / "words.txt").write_text("oslo\nlima\nz\u00fcrich\n", encoding="utf-8")
    lookup, ids = tf.lookup, tf.constant([9001, -4, 2**40, 17, 400], tf.int64)
    lines = lookup.TextFileIndex
    tables = {
        "from_file": lookup.StaticHashTable(
            lookup.TextFileInitializer(
                str(folder / "words.txt"), tf.string, lines.WHOLE_LINE, tf.int64, lines.LINE_NUMBER
            ),
            -1,
        ),
        "numbers": lookup.StaticHashTable(lookup.KeyValueTensorInitializer(ids, weights(5)), 0.5),
        "restored": lookup.experimental.MutableHashTable(tf.string, tf.float32, [0.0, 1.0]),
        "dense": lookup.experimental.DenseHashTable(tf.int64, tf.int64, 7, -1, -2),
    }
    tables["restored"].insert(["lima", "pune"], weights(2, 2))
    tables["dense"].insert(ids, ids * 2)
    layer = keras.layers.StringLookup(vocabulary=["pune", "oslo"], mask_token="")

    def serve(city, shop):
        found = {n: t.lookup(city if t.key_dtype == tf.string else shop) for n, t in tables.items()}
        return found | {"layer": layer(city)}

    specs = tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.int64)
    return save_model(folder / "m", serve, *specs, tables=tables, kept=layer.lookup_table)


@pytest.mark.parametrize("target", [*RUNTIMES, "graphdef"])
def test_fixed_tables_give_the_same_values(tmp_path, target):
    model = table_model(tmp_path)
    feeds = {
        "city": np.array([b"lima", b"bern", b"", "z\u00fcrich".encode(), b"pune", b"oslo"], object),
        "shop": np.int64([2**40, -5, -4, 17, 18, 9001, 2**41]),
    }
    assert graphopt.inspect(model, "onnx").blockers == []
    got = run(exported(model, target, tmp_path, inputs=feeds), **feeds)
    for name, want in run(model, **feeds).items():
        np.testing.assert_array_equal(got[name], want, name)


def test_a_table_that_the_model_changes_is_refused(tmp_path):
    seen = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)

    def serve(x):
        seen.insert(x, seen.lookup(x) + 1)
        return seen.lookup(x)

    model = save_model(tmp_path / "m", serve, tf.TensorSpec([2], tf.int64), seen=seen)
    with pytest.raises(graphopt.CheckError, match=r"changes the table.*stay in TensorFlow") as no:
        graphopt.export(model, "onnx", tmp_path / "o", verify=False)
    assert "graphdef" not in str(no.value)


def test_an_asset_does_not_make_the_variables_count_as_written(tmp_path):
    (tmp_path / "labels.txt").write_text("cat")
    kernel, labels = tf.Variable(weights(4, 3)), tf.saved_model.Asset(str(tmp_path / "labels.txt"))
    model = save_model(tmp_path / "m", lambda x: x @ kernel * 3, [None, 4], k=kernel, labels=labels)
    assert graphopt.rewrite(model, ["simplify", "fold-affine"]).passes[1].applied == 1
    exported(model, "onnx", tmp_path)


def test_variables_that_only_loading_fills(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        parted = v1.get_variable("parted", [4, 3], partitioner=v1.fixed_size_partitioner(2))
        local = v1.Variable(weights(3), collections=[v1.GraphKeys.LOCAL_VARIABLES])
        y = tf.matmul(x := placeholder(None, 4), parted) + local
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(
            session, str(tmp_path / "m"), {"x": x}, {"y": y}, local.initializer
        )
    exported(tmp_path / "m", "onnx", tmp_path)


@pytest.mark.parametrize("mode", ["multi_hot", "count"])
def test_tflite_counts_the_ids_that_a_table_finds(tmp_path, mode):
    layer = keras.layers.IntegerLookup(vocabulary=[17, 400, 9001], output_mode=mode)
    spec, feeds = tf.TensorSpec([None, 4], tf.int64), {"ids": np.int64([[400, 3, 400, 17]])}
    model = save_model(tmp_path / "m", lambda ids: layer(ids), spec, kept=layer.lookup_table)
    exported(model, "tflite", tmp_path, inputs=feeds)
