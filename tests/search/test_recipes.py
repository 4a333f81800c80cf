import json

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import graphopt
from graphopt import InputError, PassSpec, Recipe
from tests.support import op_counts, save_model, weights

VERSION_1 = """{
  "format": "graphopt-recipe",
  "version": 1,
  "target": "tensorflow",
  "passes": [
    {"name": "depthwise", "options": {}},
    {"name": "simplify", "options": {"share_bodies": "true"}}
  ],
  "tolerance": null,
  "measured": {"speed_up": 1.9}
}
"""


def grouped(path, seed):
    kernel = tf.Variable(weights(3, 3, 1, 4, seed=seed))
    return save_model(path, lambda x: tf.nn.conv2d(x, kernel, 1, "SAME"), [None, 6, 6, 4], k=kernel)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_opens_whole(tmp_path, encoding):
    file = tmp_path / "recipe.json"
    file.write_bytes(VERSION_1.replace("\n", "\r\n").encode(encoding))
    assert Recipe.load(file).to_json() == json.loads(VERSION_1)


@given(st.dictionaries(st.text(min_size=1), st.text() | st.integers() | st.booleans(), max_size=3))
def test_options_survive_saving(tmp_path_factory, options):
    file = tmp_path_factory.mktemp("recipe") / "recipe.json"
    recipe = Recipe((PassSpec("jit-cluster", options),), tolerance=0.01)
    recipe.save(file)
    assert Recipe.load(file) == recipe


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 3', "Upgrade graphopt"),
        ('"version": 1', '"version": "1"', "no valid version"),
        ("graphopt-recipe", "other", "not a recipe"),
        ('"name": "depthwise"', '"nam": "depthwise"', '"passes"'),
        ('"tolerance": null', '"tolerance": -1', '"tolerance"'),
        ('"target": "tensorflow"', '"target": "tpu"', '"target"'),
        ('"tolerance"', '"tolerence"', 'unknown entry "tolerence". Is it "tolerance"'),
        ("}\n", "", "not valid JSON"),
    ],
)
def test_a_broken_recipe_is_refused(tmp_path, old, new, message):
    file = tmp_path / "recipe.json"
    file.write_text(VERSION_1.replace(old, new))
    with pytest.raises(InputError, match=message):
        Recipe.load(file)


def test_rewrite_replays_a_recipe_and_then_its_own_passes(tmp_path, cli):
    recipe = tmp_path / "recipe.json"
    recipe.write_text(VERSION_1)
    model, output = grouped(tmp_path / "retrained", seed=1), tmp_path / "out"
    outcome = cli("rewrite", model, "--recipe", recipe, "--pass", "freeze", "-o", output, "--json")
    names = [entry["name"] for entry in json.loads(outcome.out)["passes"]]
    assert (outcome.code, names) == (0, ["depthwise", "simplify", "freeze"])
    assert op_counts(graphopt.load(output))["DepthwiseConv2dNative"] == 1
