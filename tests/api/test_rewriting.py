import pytest

import graphopt
from graphopt import InputError, PassSpec, Recipe
from tests.support import weights


def rewrite(*arguments, **options):
    return graphopt.rewrite(*arguments, verify=False, **options)


@pytest.mark.parametrize(
    "passes",
    [
        "freeze:max_bytes=64",
        ["freeze:max-bytes=64"],
        PassSpec("freeze", {"max_bytes": 64}),
        Recipe((PassSpec("freeze", {"max_bytes": "64"}),)),
    ],
)
def test_ways_to_name_a_pass(dense, passes):
    (report,) = rewrite(dense, passes).passes
    assert (report.name, report.options, report.applied) == ("freeze", {"max_bytes": 64}, 1)


def test_a_given_model_stays_as_it_was(dense):
    model = graphopt.load(dense)
    text, keys = model.to_text(), model.weights.keys()
    result = rewrite(model, ["freeze", "drop-unread-weights"])
    assert result.model.to_text() != text
    assert (model.to_text(), model.weights.keys()) == (text, keys)


def test_without_passes_or_an_output_nothing_changes_and_nothing_is_written(heads):
    result = rewrite(heads)
    assert (result.passes, result.verification, result.output) == ([], None, None)
    assert result.model.to_text() == graphopt.load(heads).to_text()
    assert list(heads.parent.iterdir()) == [heads]


def test_an_output_is_replaced_only_by_force(heads, tmp_path):
    output = tmp_path / "out.pb"
    assert rewrite(heads, output=str(output)).output == output
    pruned = rewrite(heads, "simplify", outputs="sine")
    with pytest.raises(InputError, match="--force"):
        pruned.save(output)
    assert "cosine" in graphopt.load(output).graph
    assert "cosine" not in graphopt.load(pruned.save(output, force=True)).graph


def test_a_mistyped_pass_is_reported_before_the_model_is_read(tmp_path):
    with pytest.raises(InputError, match="Did you mean simplify"):
        rewrite(tmp_path / "absent", "simplfy")


def test_a_recipe_for_another_target_says_how_to_finish(heads):
    (warning,) = rewrite(heads, Recipe((PassSpec("simplify"),), "onnx")).warnings
    assert "graphopt export --to onnx" in warning


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"shape": {"x": (1, 3)}}, TypeError, "unexpected keyword argument 'shape'"),
        ({"inputs": weights(1, 3)}, InputError, "The inputs need names"),
        ({"shapes": {"x": (1.5, 3)}}, InputError, "Cannot read the shape"),
        ({"shapes": [{"x": (1, 3)}, {"x": (2, 3)}]}, InputError, "several shapes"),
        ({"passes": "freeze:max_bytes=1,max_bytes=2"}, InputError, "appears twice"),
    ],
)
def test_a_wrong_argument(dense, options, error, message):
    with pytest.raises(error, match=message):
        rewrite(dense, **options)
