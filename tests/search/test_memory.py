import os
import subprocess
import sys

import pytest

from graphopt import PassSpec
from graphopt.search.memory import Memory


def remembered():
    memory = Memory.of(b"graph", "goal", afresh=False)
    memory.plans["onnx"] = {"a": (PassSpec.parse("a:x=1,2,b=3"),), "without": ()}
    memory.decided["onnx"], memory.sites["kind"] = ["a"], 1.5
    memory.standings = {"slow": 1.2, "onnx": 2.0, "failed": 0.0}
    memory.save()
    return memory


def test_it_holds_for_one_model_goal_and_machine(monkeypatch):
    memory = remembered()
    assert Memory.of(b"graph", "goal", afresh=False) == memory
    assert not Memory.of(b"other", "goal", afresh=False).plans
    assert not Memory.of(b"graph", "other", afresh=False).plans
    monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", "97")
    assert not Memory.of(b"graph", "goal", afresh=False).plans


def test_the_winner_opens_and_then_what_was_not_reached():
    lanes = sorted(["failed", "slow", "new", "onnx", "newer"], key=remembered().turn_of)
    assert lanes == ["onnx", "new", "newer", "slow", "failed"]


def test_every_process_describes_the_offered_moves_alike():
    code = "from graphopt.pipelines.catalogue import catalogue as c\n"
    code += "print([entry.place.tries for entry in c()])"
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": s}
        )
        for s in "12"
    )
    assert first == second


@pytest.mark.parametrize(
    "text", ["", "[]", '{"format": "graphopt-search", "version": 1, "plans": 3}']
)
def test_a_damaged_file_counts_as_none(text):
    remembered().path.write_text(text)
    assert not Memory.of(b"graph", "goal", afresh=False).plans


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("mine")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert not remembered().path.exists()
