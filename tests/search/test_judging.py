from dataclasses import replace

import pytest

from graphopt.limits import MIB
from graphopt.measure.timing.footprint import Footprint, bytes_at
from graphopt.measure.timing.paired import SpeedUp
from graphopt.search.evaluator import Candidate
from graphopt.search.judging import room_for_constants, why_no_better, why_too_late

USUAL = Footprint(1.0, 1.0, 100 * MIB, 300 * MIB)


def candidate(compiles=False, **changes):
    return Candidate(None, None, footprint=replace(USUAL, **changes), compiles=compiles)


@pytest.mark.parametrize(
    "heavy",
    [
        {"load_seconds": 5},
        {"first_call_seconds": 5},
        {"file_bytes": 400 * MIB},
        {"memory_bytes": 2000 * MIB},
    ],
)
def test_each_part_of_the_footprint_breaks_a_tie(heavy):
    tie, slight, clear = SpeedUp(1, 0.98, 1.02), SpeedUp(1.02, 1.01, 1.03), SpeedUp(1.2, 1.1, 1.3)
    assert why_no_better(candidate(**heavy), candidate(), tie) == ""
    assert why_no_better(candidate(), candidate(), tie) == "no gain beyond the noise"
    assert why_no_better(candidate(), candidate(), slight) == ""
    assert "heavier" in why_no_better(candidate(), candidate(**heavy), slight)
    assert why_no_better(candidate(), candidate(**heavy), clear) == ""
    assert why_no_better(candidate(**heavy), candidate(), SpeedUp(0.9, 0.8, 0.95)) == "slower"
    assert "noise" in why_no_better(candidate(**heavy), candidate(), SpeedUp(0.99, 0.94, 1.04))


def test_a_slight_gain_is_not_worth_needing_xla():
    slight, clear = SpeedUp(1.02, 1.01, 1.03), SpeedUp(1.2, 1.1, 1.3)
    assert "needs XLA" in why_no_better(candidate(), candidate(True), slight)
    assert why_no_better(candidate(True), candidate(True), slight) == ""
    assert why_no_better(candidate(), candidate(True), clear) == ""


def test_only_compiled_code_may_start_late():
    stock, late = candidate(), candidate(first_call_seconds=2)
    assert why_too_late(stock, late) == "its first call is too slow"
    assert why_too_late(stock, candidate(True, first_call_seconds=9)) == ""
    assert why_too_late(stock, candidate(first_call_seconds=1.5)) == ""


def test_constants_get_only_the_time_that_the_first_call_has_to_spare():
    rooms = [room_for_constants(candidate(), candidate(first_call_seconds=s)) for s in (0.3, 1, 2)]
    assert rooms[0] > rooms[1] > rooms[2] == 0


def test_a_folder_counts_what_it_links_to(tmp_path):
    for name in ("original", "draft"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_bytes(b"123")
    (tmp_path / "draft" / "linked").symlink_to(tmp_path / "original")
    assert (bytes_at(tmp_path / "draft"), bytes_at(tmp_path / "draft" / "file")) == (6, 3)
