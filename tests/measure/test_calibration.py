import json

import pytest

from graphopt.cost import find_device
from graphopt.cost.formulas import Work
from graphopt.cost.profiles import reference_device
from graphopt.cost.roofline import warm_seconds
from graphopt.measure.calibration import fit
from graphopt.measure.calibration.probes import catalogue
from graphopt.measure.calibration.running import KernelSample, Measurements
from graphopt.measure.calibration.timing import work_of_probe


def test_the_reference_profile_has_each_kind_that_is_probed():
    probed = {work_of_probe(group[0]).kernel for group in catalogue()}
    assert probed == {kind for kind in reference_device().efficiencies if "float" not in kind}


def test_a_fit_predicts_a_machine_whose_law_is_known():
    def product(side):
        return Work("matmul", (side,) * 3, 2 * side**3, 12 * side**2, side**3)

    def law(side):
        return 1e-6 + 2 * side**3 / 1e11 + side**2 * 2e-9

    samples = [KernelSample(product(side), "float32", law(side)) for side in (16, 64, 256, 1024)]
    samples.append(KernelSample(product(256), "float16", 5 * law(256)))
    device = fit(Measurements(1e-6, 0, 0, 0, 0, [(1e6, 5e10), (1e8, 2e10)], samples), "law")
    assert device.peak_flops == pytest.approx(9.1e10, rel=0.01)
    assert warm_seconds(product(128), "float32", device) == pytest.approx(law(128), rel=0.1)
    assert warm_seconds(product(256), "float16", device) == pytest.approx(5 * law(256), rel=0.01)


def test_a_short_calibration_becomes_this_machines_default(cli):
    outcome = cli("calibrate", "--seconds", "0", "--json")
    device = find_device()
    assert (outcome.code, device.basis, device.caveat) == (0, "calibrated", None)
    assert json.loads(outcome.out)["device"]["peak_flops"] == device.peak_flops
    assert device.efficiencies["matmul"] != reference_device().efficiencies["matmul"]


def test_a_bad_destination_is_refused_before_measuring(cli, tmp_path):
    assert "is a folder" in cli("calibrate", "-o", tmp_path).err
    assert "cannot name a device" in cli("calibrate", "--name", "a/b").err
