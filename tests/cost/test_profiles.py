import json

import pytest

from graphopt import InputError
from graphopt.cost import find_device, host, profiles
from graphopt.cost.profiles import profile_text, reference_device


def store(name, text):
    path = profiles.stored_path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def reference_text(**changes):
    return json.dumps({**json.loads(profiles.profile_text(profiles.reference_device())), **changes})


def test_without_a_profile_the_times_are_rough():
    assert "rough" in find_device().caveat


def test_a_profile_is_found_by_machine_name_or_path():
    path = store(host.profile_name(), reference_text())
    store("desk", reference_text(name="desk"))
    assert find_device() == find_device(path) == profiles.reference_device()
    assert find_device().caveat is None
    assert find_device("desk").name == "desk"


def test_a_profile_for_other_settings_is_not_used(monkeypatch):
    store(host.profile_name(), reference_text())
    monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", "977")
    assert find_device().basis == "rough"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 3}, "has version 3"),
        ({"format": "other"}, "not a device profile"),
        ({"peak_flops": 0}, "peak_flops"),
        ({"call_seconds": "soon"}, "call_seconds"),
        ({"bandwidths": []}, "bandwidths"),
        ({"bandwidths": [[1, 2, 3]]}, "damaged"),
        ({"efficiencies": {"conv": [[1, -1]]}}, "conv"),
        ({"efficiencies": 3}, "damaged"),
        ({"laws": {"conv": [1, 2]}}, "law of conv"),
        ({"shares": {"conv": [[0]]}}, "conv"),
        ({"in_models": {"wake": "x"}}, "in_models"),
        ({"session_seconds": [1]}, "session_seconds"),
        ({"check": {"median_error": 0.1}}, "check needs"),
        ({"machine": []}, "machine"),
        ({"colour": "red"}, "colour"),
    ],
)
def test_a_bad_profile_names_its_fault(changes, message):
    with pytest.raises(InputError, match=message):
        find_device(store("bad", reference_text(**changes)))


def test_a_truncated_profile_and_unknown_names():
    with pytest.raises(InputError, match="graphopt calibrate"):
        find_device(store("cut", reference_text()[:99]))
    with pytest.raises(InputError, match=r"Choose from: t4, .*cut"):
        find_device("abacus")
    with pytest.raises(InputError, match="cannot name a device"):
        profiles.stored_path("../up")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_profile_is_read_in_any_encoding_of_json(tmp_path, encoding):
    file = tmp_path / "desk.json"
    file.write_text(profile_text(reference_device()), encoding)
    assert find_device(file) == reference_device()


def test_a_gpu_has_a_rate_for_each_precision(tmp_path):
    t4, a100 = find_device("t4"), find_device("a100")
    assert t4.peak("float16") > t4.peak("bfloat16") == t4.peak("float32") > 30 * t4.peak("float64")
    assert a100.peak("float16") == a100.peak("bfloat16") > a100.peak("float32")
    (file := tmp_path / "t4.json").write_text(profile_text(t4))
    assert find_device(file).peak("float64") == t4.peak("float64")
