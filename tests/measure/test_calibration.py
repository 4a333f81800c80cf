import dataclasses
import json
import os
import re

import pytest

from graphopt.cost import find_device
from graphopt.cost.formulas import Work
from graphopt.cost.profiles import reference_device
from graphopt.cost.roofline import warm_seconds
from graphopt.grouping import grouped
from graphopt.measure.calibration import fit, kernels, whole_calls
from graphopt.measure.calibration.kernels import Basics, KernelSample, measure_kernels
from graphopt.measure.calibration.networks import CHECKED, FITTED
from graphopt.measure.calibration.probes import catalogue
from graphopt.measure.calibration.running import Measurements
from graphopt.measure.calibration.sessions import prepared, work_of_probe
from graphopt.measure.calibration.timing import typical

BARE_CALLS = {
    f"{runtime}/{name}": [scale * seconds]
    for runtime, scale in (("tf2", 1), ("session", 0.5))
    for name, seconds in (("call", 1.2e-4), ("variables", 2e-4), ("tensors", 5.2e-4))
}


def product(side):
    return Work("matmul", (side,) * 3, 2 * side**3, 12 * side**2, side**3)


def law(side):
    return 1e-6 + 2 * side**3 / 1e11 + side**2 * 2e-9


def measurements(**more):
    sides = [*range(16, 256, 5), 256, 512, 1024]
    samples = [KernelSample(product(side), "float32", law(side)) for side in sides]
    samples.append(KernelSample(product(256), "float16", 5 * law(256)))
    basics = Basics(1e-6, 5e-6, 0, 3e-10, [(1e6, 5e10), (1e8, 2e10)])
    stalled = basics._replace(bandwidths=[(1e6, 5e10), (1e8, 2e8)])
    return Measurements([*[basics] * 6, stalled], samples, BARE_CALLS, **more)


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    """The first network of each family."""
    folder = tmp_path_factory.mktemp("networks")
    families = grouped([*FITTED, *CHECKED], lambda each: getattr(each.build, "func", each.build))
    found = []
    for index, (network, *_) in enumerate(families.values()):
        whole_calls.save(network, folder / str(index))
        found.append(whole_calls.priced_call(network, folder / str(index)))
    return found


def test_the_reference_profiles_have_each_kind_that_is_probed():
    probed = {work_of_probe(probe).kernel for group in catalogue() for probe in group[::7]}
    for device in map(reference_device, (False, True)):
        assert device.laws.keys() == device.shares.keys() == device.wakes.keys()
        assert probed <= device.laws.keys()
    assert [reference_device(onednn).has_onednn for onednn in (False, True)] == [False, True]


def test_the_first_probe_of_each_gradient_runs():
    """A calibration passes over a probe that fails, as some CPUs lack some kernels."""
    firsts = [group[0] for group in catalogue() if re.search("transposed|gradient", group[0].group)]
    assert len(firsts) >= 4
    for probe in firsts:
        with prepared(probe, 1) as (run, _):
            run()


def test_one_wild_network_makes_a_calibration_poor():
    check = {"median_error": 0.05, "worst_error": 3.0, "clock_spread": 0, "other_load": 0}
    device = dataclasses.replace(reference_device(), check=check)
    assert "poor: one test network was off by 300%." in device.caveat


def test_no_probe_of_a_depthwise_or_grouped_layer_times_a_dense_one():
    sparse = [group for group in catalogue() if re.search("depthwise|grouped", group[0].group)]
    kinds = {work_of_probe(probe).kernel for group in sparse for probe in group[::3]}
    assert {"depthwise", "grouped", "xla/grouped"} <= kinds
    assert [kind for kind in kinds if not re.search("depthwise|grouped", kind)] == []


def test_a_fit_predicts_a_machine_whose_law_is_known():
    device = fit(measurements(), "law")
    assert device.peak_flops == pytest.approx(9.1e10, rel=0.01)
    assert warm_seconds(product(128), "float32", device) == pytest.approx(law(128), rel=0.1)
    assert warm_seconds(product(256), "float16", device) == pytest.approx(5 * law(256), rel=0.01)
    assert device.bandwidth(1e8) == pytest.approx(2e10, rel=0.1)
    call = [device.call_seconds, device.variable_seconds, device.tensor_seconds]
    assert call == pytest.approx([1e-4, 2e-6, 1e-5])
    assert device.session_seconds == pytest.approx([5e-5, 1e-6, 5e-6])


def test_a_stall_is_cut_and_two_speeds_are_averaged():
    assert typical([1, 1.44] * 8) == pytest.approx(1.2)
    assert typical([1] * 15 + [100]) == pytest.approx(1)


def test_the_networks_have_known_shapes(calls):
    works = [k for call in calls for k in call.kernels if k.work.macs]
    assert works
    assert not any(tensor.is_guessed for kernel in works for tensor in kernel.op.inputs)
    assert not any(call.workload.assumptions for call in calls)


def timed(calls, device, *speeds):
    return [(call, [call.seconds(device) * speed for speed in speeds]) for call in calls]


def test_networks_reveal_a_cost_that_no_probe_shows(calls):
    plain = fit(measurements(), "plain")
    slow = dataclasses.replace(plain, in_models={**plain.in_models, "dispatch": 6, "call": 2})
    data = measurements(fitted=timed(calls, slow, 1) * 4, checked=timed(calls[:3], slow, 1))
    device = fit(data, "slow")
    assert calls[0].seconds(plain) < 0.6 * calls[0].seconds(slow)
    assert device.check["worst_error"] < 0.1
    assert device.caveat is None


@pytest.mark.parametrize(
    ("speeds", "checked", "load", "fault"),
    [
        ((1,), 2, 0, r"test networks were off by \d+%"),
        ((0.72, 0.72, 1.4, 1.4), 1, 0, "speed varied by 39%"),
        ((1,), 1, 0.5, "other programs used 50%"),
    ],
)
def test_a_poor_calibration_says_so_and_widens_the_range(calls, speeds, checked, load, fault):
    plain = fit(measurements(), "plain")
    others = timed(calls[:2], plain, *(speed * checked for speed in speeds))
    data = measurements(fitted=timed(calls[:3], plain, *speeds), checked=others, other_load=load)
    device = fit(data, "poor")
    assert re.search(fault, device.caveat)
    assert device.margin > 1.4


def crashing_once(order, start, stop):
    if start == 0:
        os.abort()
    return measure_kernels(order, start, stop)


def test_a_short_calibration_outlives_a_crash_and_becomes_the_default(cli, monkeypatch):
    monkeypatch.setattr(kernels, "measure_kernels", crashing_once)
    outcome = cli("calibrate", "--seconds", "0", "--json")
    device = find_device()
    assert (outcome.code, device.basis, device.margin) == (0, "calibrated", 2)
    assert "not checked" in device.caveat
    assert json.loads(outcome.out)["device"]["peak_flops"] == device.peak_flops
    reference = reference_device(device.has_onednn)
    assert device.laws != reference.laws
    assert device.efficiencies["matmul"] == reference.efficiencies["matmul"]


def test_a_bad_destination_is_refused_before_measuring(cli, tmp_path):
    assert "is a folder" in cli("calibrate", "-o", tmp_path).err
    assert "cannot name a device" in cli("calibrate", "--name", "a/b").err
