import pytest

import graphopt
from graphopt.pipelines.catalogue import find_pass, resolve
from graphopt.pipelines.plans import export_passes, moves_for, passes_of
from graphopt.rewriting import Place, Try
from graphopt.targets import all_targets, find_target
from graphopt.targets.tensorflow import TENSORFLOW


def offered(trainable_only=False, approximate=False, target=TENSORFLOW):
    moves = moves_for(target, trainable_only, approximate)
    return [step.definition for move in moves for step in resolve(move.choice)]


def exported(target, tuned=True):
    return " ".join(spec.name for spec in export_passes(find_target(target, "export"), tuned))


def register(name, **place):
    graphopt.register_pass(name, place=Place(**place))(lambda context: None)


def test_only_permitted_passes_are_offered():
    assert {entry.fidelity for entry in offered()} == {"exact"}
    assert {entry.fidelity for entry in offered(approximate=True)} == {"exact", "approximate"}
    assert {entry.use for entry in offered(trainable_only=True)} == {"trainable"}
    elsewhere = {entry.name for entry in offered(target=find_target("onnx", "optimize"))}
    assert "depthwise" in elsewhere
    assert elsewhere.isdisjoint({"jit-cluster", "hoist-slices"})


def test_every_declaration_names_listed_passes():
    named = [name for entry in graphopt.list_passes() for name in entry.place.after]
    named += [s.name for target in all_targets("export") for s in export_passes(target, True)]
    assert {"spell-layers", "lower-xla", "onnx-forms", "tflite-forms"} <= set(named)
    assert [find_pass(name).name for name in named] == named


def test_the_usual_passes_run_in_their_declared_order():
    moves = [move for move in moves_for(TENSORFLOW, False, False) if move.way.usual]
    order = [spec.name for spec in passes_of({move.name: move.choice for move in moves[::-1]})]
    assert order[:4] == ["drop-training", "depthwise", "lower-stablehlo", "simplify"]
    assert order[-5:] == [
        "fold-affine", "fold-pad", "flatten-dense", "store-weights", "drop-unread-weights"
    ]  # fmt: skip


def test_an_export_without_the_passes_for_speed_has_what_it_needs():
    assert exported("tflite", tuned=False) == (
        "portable-rnn simplify lower-xla channels-last depthwise split-complex split-groups "
        "spell-layers spell-layers erfc-to-erf erfc-to-exp lower-lists simplify tflite-forms"
    )
    assert "layer-norm spell-layers fold-affine fold-pad flatten-dense" in exported("tflite")


def test_a_declared_pass_joins_searches_and_exports(own_passes):
    tries = [Try(0.1, usual=True)]
    register("mine", stage="open", tries=tries, serves="export", after=["fold-affine"])
    assert "mine" in [entry.name for entry in offered()]
    assert "fold-affine mine fold-pad" in exported("graphdef")
    assert "mine" not in exported("graphdef", tuned=False)


def test_a_pass_that_needs_an_option_is_not_tried_unasked(own_passes):
    @graphopt.register_pass("scale")
    def scale(context, *, by: float):
        pass

    assert "scale" not in [entry.name for entry in offered()]


def test_bad_declarations_are_refused(own_passes):
    with pytest.raises(graphopt.PassError, match="needs a stage"):
        register("early", stage="dawn")
    register("hen", stage="fold", after=["egg"])
    register("egg", stage="fold", after=["hen"])
    with pytest.raises(graphopt.PassError, match="wait for each other"):
        offered()
