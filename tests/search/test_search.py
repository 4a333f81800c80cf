"""The clock decides which candidate wins, so these assert only what holds whichever does."""

import json

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from graphopt import InputError, Recipe
from graphopt.measure.hosts import Host, Loaded
from graphopt.measure.timing.arena import Arena
from graphopt.measure.timing.paired import SAME, SpeedUp
from graphopt.pipelines.plans import Move
from graphopt.rewriting import Any, Op, Place, Try, apply_rules, rule
from graphopt.search.judging import TOO_LATE
from graphopt.search.referee import Referee
from graphopt.search.schedule import Schedule
from graphopt.search.stored import StoredEvaluator
from tests.support import op_counts, run, save_model, weights


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    kernel, bias = tf.Variable(weights(3, 3, 4, 8)), tf.Variable(weights(8))

    def layers(x):
        return tf.tanh(tf.nn.conv2d(x, kernel, 1, "SAME") * 0.3 + bias)

    path = tmp_path_factory.mktemp("search") / "model"
    return save_model(path, layers, [None, 8, 8, 4], kernel=kernel, bias=bias)


@pytest.fixture
def faulty_passes(own_passes):
    @graphopt.register_pass("wrong")
    def wrong(context):
        apply_rules(context, [rule(Op("Tanh", Any("x")))(lambda rw, x: rw.op("Sigmoid", x))])

    @graphopt.register_pass("crashing")
    def crashing(context):
        for graph in context.graphs:
            for node in graph.find("Tanh"):
                graph.add_control(graph.add("Abort", "abort"), node)
                context.applied(node, "abort")

    @graphopt.register_pass("raising")
    def raising(context):
        raise ZeroDivisionError("a fault in the pass")


@rule(Op("Tanh", Any("x"), name="old"), checked=False)
def mix_rows(rw, x, old):
    if x.node.op == "ReverseV2":
        return None
    return rw.op("Tanh", rw.op("ReverseV2", x, rw.const(np.int32([0]))))


@pytest.fixture(autouse=True)
def short_races(monkeypatch, in_process):
    monkeypatch.setattr(Schedule, "duel_seconds", lambda _: 0)
    monkeypatch.setattr(Schedule, "confirm_seconds", lambda _: 0)


@pytest.fixture
def opening_holds(monkeypatch):
    """On so small a model, leaving a pass out may win by chance."""
    monkeypatch.setattr(Arena, "duel", lambda *_: SAME)


def assert_same_outputs(first, second):
    x = weights(5, 8, 8, 4)
    np.testing.assert_allclose(*(run(m, x=x)["output_0"] for m in (first, second)), atol=1e-5)


def test_the_result_and_its_recipe_compute_the_same(model, offering, tmp_path, cli):
    offering("simplify fold-affine", "jit-cluster")
    shapes = ["--shape", "x=1,8,8,4", "--shape", "x=2,8,8,4"]
    outcome = cli("optimize", model, "-o", tmp_path / "out", *shapes, "--json")
    report = json.loads(outcome.out)
    assert (outcome.code, report["output"]) == (0, str(tmp_path / "out"))
    assert report["calls"] == 1000
    assert report["shapes"] == [{"x": [1, 8, 8, 4]}, {"x": [2, 8, 8, 4]}]
    assert "XLA on the whole original" in [trial["change"] for trial in report["trials"]]
    assert_same_outputs(model, tmp_path / "out")
    replayed = graphopt.rewrite(model, Recipe.load(report["recipe"]), verify=False)
    assert op_counts(replayed.model) == op_counts(graphopt.load(tmp_path / "out"))
    assert_same_outputs(model, replayed.model)


def test_a_faulty_pass_costs_only_itself(model, offering, faulty_passes):
    offering("raising simplify wrong fold-affine", "crashing")
    result = graphopt.optimize(model)
    dropped = {t.change: t.reason for t in result.trials if t.verdict == "dropped"}
    assert "a fault in the pass" in dropped["raising"]
    assert "failed verification" in dropped["wrong"]
    assert "crashed" in dropped["crashing"]
    assert len(dropped) == 3
    assert any(trial.change == "the usual rewrites" and trial.gain for trial in result.trials)
    assert_same_outputs(model, result.model)


def test_another_target_gets_its_extension(model, offering, tmp_path):
    offering("fold-affine")
    result = graphopt.optimize(model, target="onnx", output=tmp_path / "out.tflite")
    assert (result.output, result.recipe.target) == (tmp_path / "out.onnx", "onnx")
    assert_same_outputs(model, result.output)


def test_a_converted_result_is_checked_like_an_export_and_keeps_its_sizes(
    model, offering, opening_holds, tmp_path
):
    offering("simplify fold-affine")
    shapes, output = {"x": (1, 8, 8, 4)}, tmp_path / "out"
    result = graphopt.optimize(model, target="onnx", output=output, shapes=shapes)
    assert (3, 8, 8, 4) in [
        comparison.shapes["x"] for comparison in result.verification.comparisons
    ]
    assert result.verification.regions
    assert [caveat.kind for caveat in result.caveats] == ["baked-weights"]
    assert "Warning: Weights are baked in" in str(result)
    assert_same_outputs(model, result.output)


def test_a_conversion_that_is_wrong_at_other_sizes_is_pinned(
    model, offering, opening_holds, tmp_path
):
    graphopt.register_pass("mixing")(lambda context: apply_rules(context, [mix_rows]))
    offering("mixing")
    inputs = {"x": weights(1, 8, 8, 4)}
    result = graphopt.optimize(model, target="onnx", output=tmp_path / "out", inputs=inputs)
    assert "(at x [3,8,8,4])" in result.warnings[0]
    assert [caveat.kind for caveat in result.caveats] == ["pinned-shapes"]
    with pytest.raises(InputError, match="invalid dimensions"):
        run(result.output, x=weights(3, 8, 8, 4))


def test_a_pass_that_fails_only_the_last_check_is_left_out(
    model, offering, opening_holds, tmp_path
):
    graphopt.register_pass("mixing")(lambda context: apply_rules(context, [mix_rows]))
    offering("simplify mixing fold-affine")
    result = graphopt.optimize(model, target="onnx", output=tmp_path / "out")
    assert [t.change for t in result.trials if t.verdict == "dropped"] == ["mixing"]
    assert [spec.name for spec in result.recipe.passes] == ["simplify", "fold-affine"]
    assert_same_outputs(model, result.output)


@pytest.fixture
def every_change_wins(monkeypatch):
    monkeypatch.setattr(Arena, "duel", lambda *_: SpeedUp(2, 2, 2))
    monkeypatch.setattr(Arena, "glance", lambda *_: SAME)
    monkeypatch.setattr(Arena, "race", lambda *_: [[2.0], [1.0]])
    monkeypatch.setattr("graphopt.search.referee.why_too_late", lambda *_: "")
    monkeypatch.setattr("graphopt.search.agenda._TAKING_BACK", 0)
    monkeypatch.setattr(StoredEvaluator, "tries_yardsticks", False)


def test_a_second_search_goes_on_where_the_first_stopped(
    model, offering, every_change_wins, monkeypatch, tmp_path
):
    offering("simplify", "fold-affine", "drop-unread-weights")
    with monkeypatch.context() as patch:
        patch.setattr(
            Schedule, "has_time_for_trial", lambda s, *_: len(s._trial_seconds[False]) < 2
        )
        first = graphopt.optimize(model)
    assert [trial.change for trial in first.trials] == ["the usual rewrites", "fold-affine"]
    assert first.trials[1].summary == "fold scales into weights"
    assert f"About --budget {first.shortfall.budget:.0f} would do" in str(first)

    second = graphopt.optimize(model)
    changes = [trial.change for trial in second.trials]
    assert changes[:2] == ["the best of an earlier search", "drop-unread-weights"]
    assert (second.trials[0].passes, second.remembered) == (first.trials[1].passes, 1)
    assert "fold-affine" not in changes
    assert_same_outputs(model, second.model)

    assert graphopt.optimize(model, afresh=True).trials[0].change == "the usual rewrites"
    assert not graphopt.optimize(model, shapes={"x": (2, 8, 8, 4)}).remembered


@pytest.mark.parametrize(
    ("bundles", "first"),
    [
        (["simplify", "fold-affine"], ["simplify", "branch-on-shape:x=1,8,8,4"]),
        (["simplify fold-affine"], ["branch-on-shape:x=1,8,8,4", "simplify:timed_only=true"]),
    ],
)
def test_what_loses_at_another_batch_serves_the_timed_shape_only(
    model, offering, every_change_wins, monkeypatch, bundles, first
):
    offering(*bundles)
    gains = iter([SAME] * (len(bundles) - 1))
    monkeypatch.setattr(Arena, "glance", lambda *_: next(gains, SpeedUp(0.8, 0.8, 0.8)))
    result = graphopt.optimize(model)
    assert result.trials[-2].reason == "slower than the original at another batch size"
    assert [*map(str, result.recipe.passes)] == [*first, "fold-affine:timed_only=true"]
    assert_same_outputs(model, result.model)


def test_a_winner_that_turns_out_slower_gives_way_to_the_next_best(
    model, offering, every_change_wins, monkeypatch
):
    offering("simplify", "fold-affine")
    races = iter([[[1.0] * 8, [2.0] * 8], [[2.0] * 8, [1.0] * 8]])
    monkeypatch.setattr(Arena, "race", lambda *_: next(races))
    assert [*map(str, graphopt.optimize(model).recipe.passes)] == ["simplify"]


def test_compiled_code_on_top_of_such_a_loss_is_confined_too(
    model, offering, every_change_wins, monkeypatch
):
    offering("simplify", "jit-cluster")
    monkeypatch.setattr(Arena, "glance", lambda *_: SpeedUp(0.8, 0.8, 0.8))
    monkeypatch.setattr(Referee, "to_beat", 1.0)  # With every duel won alike, it would only tie.
    result = graphopt.optimize(model)
    assert [*map(str, result.recipe.passes)] == [
        "branch-on-shape:x=1,8,8,4",
        "simplify:timed_only=true",
        "jit-cluster:timed_only=true",
    ]
    assert_same_outputs(model, result.model)


@pytest.mark.parametrize(
    ("gains", "elsewhere", "last"),
    [([2, 1], 0.8, "fold-affine:timed_only=true"), ([0.8, 1.25], 1, "no-xla")],
)
def test_a_model_that_must_be_rewritten_to_serve_gets_no_slower(
    offering, every_change_wins, monkeypatch, tmp_path, gains, elsewhere, last
):
    kernel = tf.Variable(weights(4, 4))
    compiled = tf.function(tf.tanh, jit_compile=True)
    path = save_model(tmp_path / "m", lambda x: compiled(x @ kernel * 0.3), [None, 4], k=kernel)
    offering("fold-affine")
    monkeypatch.setattr(Move, "stake", lambda *_: 0)
    monkeypatch.setattr(Arena, "duel", lambda *_: SpeedUp(*[gains.pop(0)] * 3))
    monkeypatch.setattr(Arena, "glance", lambda *_: SpeedUp(*[elsewhere] * 3))
    assert str(graphopt.optimize(path, target="serving").recipe.passes[-1]) == last


def test_each_runtime_is_timed_at_another_batch(
    model, offering, every_change_wins, monkeypatch, tmp_path
):
    offering()
    monkeypatch.setattr(Arena, "glance", lambda *_: SpeedUp(0.8, 0.8, 0.8))
    result = graphopt.optimize(model, target="onnx", output=tmp_path / "out")
    assert result.trials[0].reason == "slower than the original at another batch size"


def test_without_a_branch_what_loses_at_another_batch_is_rejected(
    model, offering, every_change_wins, monkeypatch
):
    offering("simplify fold-affine")
    monkeypatch.setattr(Arena, "glance", lambda *_: SpeedUp(0.8, 0.8, 0.8))
    monkeypatch.setattr(StoredEvaluator, "shape_branch", lambda _: None)
    assert not graphopt.optimize(model).recipe.passes


def test_constants_that_delay_the_first_call_are_halved(
    model, offering, every_change_wins, monkeypatch
):
    offering("simplify")

    def why_too_late(_, candidate):
        return TOO_LATE if "keep_bytes=400" in " ".join(map(str, candidate.draft.passes)) else ""

    @graphopt.register_pass("keeping", place=Place("store", [Try(1, room="keep_bytes")]))
    def keeping(context, *, keep_bytes: int = 0):
        context.applied(context.program.main.add("NoOp", f"kept_{keep_bytes}"), "keep")

    monkeypatch.setattr("graphopt.search.referee.why_too_late", why_too_late)
    monkeypatch.setattr("graphopt.search.search.room_for_constants", lambda *_: 400)
    assert [*map(str, graphopt.optimize(model).recipe.passes)][-1] == "keeping:keep_bytes=200"


def test_a_winner_that_stays_loaded_is_still_verified(model, offering, monkeypatch):
    monkeypatch.setattr(Arena, "duel", lambda *_: SpeedUp(2, 2, 2))
    monkeypatch.setattr(Move, "stake", lambda *_: 0)
    monkeypatch.setattr(StoredEvaluator, "tries_yardsticks", False)
    monkeypatch.setattr("graphopt.search.referee.why_too_late", lambda *_: "")
    monkeypatch.setattr(Arena, "glance", lambda *_: SAME)
    graphopt.register_pass("mixing")(lambda context: apply_rules(context, [mix_rows]))
    offering("simplify mixing fold-affine")
    result = graphopt.optimize(model, calls=1000)
    assert [t.change for t in result.trials if t.verdict == "dropped"] == ["mixing"]
    assert {comparison.onednn for comparison in result.verification.comparisons} == {True, False}
    assert_same_outputs(model, result.model)


def test_a_gain_on_top_of_a_losing_opening_is_still_timed_against_the_original_elsewhere(
    model, offering, every_change_wins, monkeypatch
):
    offering("simplify", "fold-affine")
    gains, opponents = iter([0.5, 4, 2]), []

    def gain_elsewhere(evaluator, holder, _):
        opponents.append(holder is evaluator.stock)
        return 0.8

    monkeypatch.setattr(Arena, "duel", lambda *_: SpeedUp(*[next(gains, 1)] * 3))
    monkeypatch.setattr(StoredEvaluator, "gain_elsewhere", gain_elsewhere)
    monkeypatch.setattr(StoredEvaluator, "shape_branch", lambda _: None)
    assert not graphopt.optimize(model).recipe.passes
    assert opponents == [True]


def test_a_clear_loss_elsewhere_is_not_excused_by_an_earlier_lucky_glance(
    model, offering, every_change_wins, monkeypatch
):
    def gain_elsewhere(evaluator, holder, challenger):
        if "fold-affine" not in challenger.draft.key:
            return 2.0
        return 0.8 if holder is evaluator.stock else 0.65

    offering("simplify", "fold-affine")
    monkeypatch.setattr(StoredEvaluator, "gain_elsewhere", gain_elsewhere)
    monkeypatch.setattr(StoredEvaluator, "shape_branch", lambda _: None)
    result = graphopt.optimize(model)
    assert [*map(str, result.recipe.passes)] == ["simplify"]
    assert any("another batch size" in trial.reason for trial in result.trials)


def test_memory_is_read_in_a_process_that_has_freed_no_candidate(
    model, offering, every_change_wins, monkeypatch
):
    def measure_memory(loaded):
        loaded.memory_bytes = 0 if loaded.host.onednn == Host().onednn else 123

    offering("simplify")
    monkeypatch.setattr(Loaded, "measure_memory", measure_memory)
    assert graphopt.optimize(model).optimized_footprint.memory_bytes == 123


def test_compiled_code_is_kept_for_the_timed_shape(model, offering, every_change_wins):
    offering("simplify", "jit-cluster")
    result = graphopt.optimize(model, shapes={"x": (2, 8, 8, 4)})
    assert [*map(str, result.recipe.passes)][-2:] == [
        "branch-on-shape:x=2,8,8,4",
        "jit-cluster:timed_only=true",
    ]
    assert result.optimized_footprint.file_bytes > 0
    assert "First call" in str(result)
    assert_same_outputs(model, result.model)


def test_a_short_budget_goes_to_the_most_promising_runtime(
    model, offering, every_change_wins, monkeypatch, tmp_path
):
    offering("simplify")
    monkeypatch.setattr(Schedule, "has_time_for_trial", lambda *_: False)
    result = graphopt.optimize(model, target="fastest", output=tmp_path / "out")
    assert ([trial.target for trial in result.trials], result.untried) == (["openvino"], 4)
    assert_same_outputs(model, result.output)


@pytest.mark.parametrize("target", ["tflite", "fastest"])
def test_the_declared_passes_drop_no_candidate(model, own_passes, tmp_path, target):
    @graphopt.register_pass("tanh-through-sigmoid")
    def tanh_through_sigmoid(context):
        @rule(Op("Tanh", Any("x")))
        def respell(rw, x):
            gate = rw.op("Sigmoid", rw.op("AddV2", x, x))
            return rw.op("Sub", rw.op("AddV2", gate, gate), rw.const(1.0))

        apply_rules(context, [respell])

    result = graphopt.optimize(model, target=target, output=tmp_path / "out", budget=3600)
    assert [trial for trial in result.trials if trial.verdict == "dropped"] == []
    assert any(trial.change == "tanh-through-sigmoid" and trial.gain for trial in result.trials)
    expected = {"tflite"} if target == "tflite" else {"tensorflow", "onnx", "openvino", "tflite"}
    assert ({trial.target for trial in result.trials}, result.untried) == (expected, 0)
    assert_same_outputs(model, result.output)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 0}, "positive number of seconds"),
        ({"calls": 0}, "at least 1"),
        ({"allow": "approximate"}, "--tolerance"),
        ({"target": "tpu"}, "no target tpu"),
        ({"target": "onnx"}, "output path"),
        ({"target": "onnx", "train": True}, "Only TensorFlow trains"),
    ],
)
def test_bad_goals_are_refused(model, options, message):
    with pytest.raises(InputError, match=message):
        graphopt.optimize(model, **options)


def test_the_recipe_may_not_overwrite_anything(model, tmp_path, cli):
    (tmp_path / "out.recipe.json").write_text("mine")
    assert "already exists" in cli("optimize", model, "-o", tmp_path / "out").err
    assert "inside the input" in cli("optimize", model, "--recipe", model / "r.json").err
    assert (tmp_path / "out.recipe.json").read_text() == "mine"
