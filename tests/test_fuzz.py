"""A short seeded run of the differential fuzzer, and proof that it can fail."""

import contextlib
import dataclasses
import os

import numpy as np
import pytest

from graphopt.pipelines.catalogue import find_pass
from graphopt.rewriting import Any, Op, apply_rules, registry, rule
from graphopt.tfapi import onednn
from tools.fuzz.calls import MISSING
from tools.fuzz.focus import TENSORFLOW, Focus
from tools.fuzz.judge import Rules, flaws, reject_alike
from tools.fuzz.processes import InProcess, StageError, Workers
from tools.fuzz.sequences import built_in_passes, draw_options
from tools.fuzz.trial import run_trial

IN_TENSORFLOW = Focus(targets=[TENSORFLOW])


@pytest.mark.parametrize("seed", range(20))
def test_random_passes_leave_a_random_graph_computing_the_same(seed, tmp_path):
    trial = run_trial(seed, tmp_path, IN_TENSORFLOW, InProcess())
    assert trial.verdict == "ok", trial


@pytest.mark.parametrize("target", ["onnx", "tflite"])
def test_a_converted_graph_is_compared_in_its_runtime(target, tmp_path):
    trial = run_trial(2, tmp_path, Focus(steps=["dense"], targets=[target]), InProcess())
    assert (trial.verdict, trial.compared) == ("ok", {f"in_{target}"}), trial


def test_every_pass_can_be_drawn():
    for entry in built_in_passes():
        options = draw_options(np.random.default_rng(0), entry)
        assert entry.bind(options).keys() == options.keys()


def any_batch(rw, x):
    if rw.rank(rw.root.output()) != 2 or rw.root.inputs[1].node.op == "Const":
        return None
    return rw.reshape(x, [-1, rw.static_dim(rw.root.output(), 1)])


def without_nan(rw, x):
    return rw.op("SelectV2", rw.op("Greater", x, rw.const(-1e30)), x, rw.const(0.0))


@pytest.mark.parametrize(
    ("op", "replacement", "step", "complaint"),
    [
        ("Tanh", lambda rw, x: rw.op("Sin", x), "unary", "the example"),
        ("Relu", lambda rw, x: rw.op("Relu6", x), "activation", "large"),
        ("Identity", without_nan, "unary", MISSING),
        ("Identity", lambda rw, x: rw.op("StopGradient", x), "dense", "gradients"),
        ("Reshape", any_batch, "flatten", "where the original rejects"),
    ],
)
def test_a_wrong_pass_is_found(tmp_path_factory, monkeypatch, op, replacement, step, complaint):
    pattern = Op(op, Any("x"), *([Any("shape")] if op == "Reshape" else []))
    swap = rule(pattern)(lambda rw, x, **_: replacement(rw, x))
    wrong = dataclasses.replace(find_pass("depthwise"), run=lambda c: apply_rules(c, [swap]))
    monkeypatch.setitem(registry.REGISTERED, wrong.name, wrong)
    focus = Focus([wrong.name], [step], ["graph"], [TENSORFLOW], gradients=True)
    trials = (run_trial(s, tmp_path_factory.mktemp("t"), focus, InProcess()) for s in range(40))
    assert any(trial.verdict == "mismatch" and complaint in trial.detail for trial in trials)


@pytest.mark.parametrize(("shaken", "count"), [(1.00001, 1), (1.01, 0)])
def test_a_difference_is_judged_against_the_originals_own_movement(shaken, count):
    def answers(value):
        return {"call": {"y": np.float32([value])}}

    found = flaws(answers(1), answers(1.01), Rules(), lambda: [answers(shaken)])
    assert len(list(found)) == count


@pytest.mark.parametrize(("reason", "is_alike"), [("empty image", True), ("6 vs. 12", False)])
def test_two_runs_reject_alike_only_for_the_same_reason(reason, is_alike):
    answered = {"example": {"y": np.float32([1, 2])}}
    first, second = answered | {"small": "empty image"}, answered | {"small": reason}
    assert reject_alike(first, second) is is_alike


def test_a_worker_has_its_setting_and_is_replaced_after_an_abort():
    with contextlib.closing(Workers()) as workers:
        assert workers.call(False, onednn.is_enabled) is False
        with pytest.raises(StageError, match="crashed"):
            workers.call(False, os._exit, 134)
        assert workers.call(False, os.getenv, "TF_ENABLE_ONEDNN_OPTS") == "0"
