import gc
import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

import graphopt
from tests.support import op_counts, run, weights

IMAGES = weights(2, 6, 6, 4)


def small_model(framework=keras, last=lambda x: x):
    images = framework.Input((6, 6, 4), name="images")
    return framework.Model(images, last(framework.layers.Conv2D(4, 3, groups=4)(images)))


def only_output(model, **feeds):
    (output,) = run(model, **feeds).values()
    return output


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_keras_file_is_rewritten_into_a_folder(package, suffix, tmp_path, cli):
    model = small_model(pytest.importorskip(package), lambda x: x * 2 if package != "keras" else x)
    model.save(tmp_path / f"net{suffix}")
    assert cli("rewrite", tmp_path / f"net{suffix}", "-p", "depthwise", "--no-verify").code == 0
    result = graphopt.load(tmp_path / "net-optimized")
    assert op_counts(result)["DepthwiseConv2dNative"] == 1
    np.testing.assert_allclose(only_output(result, images=IMAGES), model(IMAGES), atol=1e-5)


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_code_in_a_file_is_not_run(package, suffix, tmp_path, cli):
    framework = pytest.importorskip(package)
    small_model(framework, framework.layers.Lambda(lambda x: x * 2)).save(tmp_path / f"m{suffix}")
    outcome = cli("rewrite", tmp_path / f"m{suffix}")
    assert outcome.code == 2
    assert "Lambda layer" in outcome.err
    assert "model.export" in outcome.err


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_truncated_file_says_so(suffix, tmp_path):
    file = tmp_path / f"model{suffix}"
    small_model().save(file)
    file.write_bytes(file.read_bytes()[:300])
    with pytest.raises(graphopt.InputError, match="truncated or corrupt Keras file"):
        graphopt.load(file)


def test_weights_alone_are_no_model(tmp_path):
    small_model().save_weights(tmp_path / "model.weights.h5")
    with pytest.raises(graphopt.InputError, match="only its weights"):
        graphopt.load(tmp_path / "model.weights.h5")


def test_weights_must_lie_in_the_file(tmp_path):
    small_model().save(tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "a") as store:
        store["model_weights/more"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "/")
    with pytest.raises(graphopt.InputError, match="other files"):
        graphopt.load(tmp_path / "model.h5")


def test_a_keras_2_file_cannot_import_a_module(tmp_path):
    pytest.importorskip("tf_keras")
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": "2.15.0"}))
        archive.writestr("config.json", json.dumps({"module": "absent", "class_name": "Layer"}))
    with pytest.raises(graphopt.InputError, match="the module absent"):
        graphopt.load(tmp_path / "model.keras")


def test_an_unknown_layer_is_named(tmp_path):
    class Mystery(keras.layers.Identity):
        pass

    small_model(last=Mystery()).save(tmp_path / "model.keras")
    with pytest.raises(graphopt.InputError, match=r"Mystery.*--import"):
        graphopt.load(tmp_path / "model.keras")


def test_a_live_model_is_a_snapshot_that_cleans_up_after_itself(tmp_path):
    live = small_model()
    expected, model = live(IMAGES), graphopt.load(live).copy()
    live.set_weights([0 * array for array in live.get_weights()])
    gc.collect()
    np.testing.assert_allclose(only_output(model, images=IMAGES), expected, atol=1e-5)
    with pytest.raises(graphopt.InputError, match="not a Keras file"):
        model.save(tmp_path / "model.keras")
    scratch = model.source
    del model
    gc.collect()
    assert not scratch.exists()


def test_live_functions_and_modules_load():
    class Scale(tf.Module):
        def __init__(self):
            self.factor = tf.Variable(3.0)

        @tf.function(input_signature=[tf.TensorSpec([None])])
        def __call__(self, x):
            return x * self.factor

    class Subclassed(keras.Model):
        def call(self, x):
            return 3 * x

    scale, x = Scale(), np.ones(2, "f")
    for live, example in [
        (scale, None),
        (scale.__call__, None),
        (scale.__call__.get_concrete_function(), None),
        (lambda x: scale(x), (x,)),
        (Subclassed(), (x[:1],)),
    ]:
        model = graphopt.load(live, example_args=example)
        (name,) = model.signatures["serving_default"].inputs
        assert only_output(model, **{name: x}).tolist() == [3, 3]
    with pytest.raises(graphopt.InputError, match="example_args"):
        graphopt.load(tf.function(lambda x: x))
    with pytest.raises(graphopt.InputError, match="Cannot load a int"):
        graphopt.load(3)
