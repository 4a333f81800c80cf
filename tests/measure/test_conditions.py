"""Where models run, and for how long."""

import json
import os
import subprocess
import sys

import pytest
import tensorflow as tf

import graphopt
from graphopt.measure import hosts
from graphopt.measure.timing.arena import Arena
from graphopt.measure.verification import host_pairs
from graphopt.tfapi import devices
from graphopt.workers import conditions
from tests.support import save_model, weights

HAS_TF32 = "__import__('tensorflow').config.experimental.tensor_float_32_execution_enabled()"

ON_LOGICAL_DEVICES = """
import tensorflow as tf
from graphopt.measure.hosts import Host
from graphopt.workers import conditions

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
with tf.device("CPU:1"):  # It stands for the GPU that TensorFlow would choose.
    for on in ("gpu", "cpu"):
        with conditions.changed(on=on):
            print(Host(has_deadlines=False).call(lambda: (tf.ones(2) + 1).device[-5:]))
"""
RECORDS_HIDING = """
import os, pathlib
from graphopt.tfapi import devices
devices.hide_gpus = pathlib.Path(os.environ["HIDDEN"]).touch
"""


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    kernel = tf.Variable(weights(8, 8))
    folder = tmp_path_factory.mktemp("plain") / "model"
    return save_model(folder, lambda x: {"y": x @ kernel}, [None, 8], kernel=kernel)


@pytest.fixture(scope="module")
def doubling(tmp_path_factory):
    """Its loop ends only if every input is positive."""

    def serve(x):
        return {"y": tf.while_loop(lambda v: tf.reduce_min(v) < 100, lambda v: [v * 2], [x])[0]}

    return save_model(tmp_path_factory.mktemp("doubling") / "model", serve, [None, 8])


@pytest.fixture
def with_gpu(monkeypatch):
    monkeypatch.setattr(devices, "has_gpu", lambda: True)


def test_workers_share_a_gpu_and_check_in_true_float32():
    with host_pairs.borrowed() as pair:
        for host in pair.pair:
            assert host.call(os.getenv, "TF_FORCE_GPU_ALLOW_GROWTH") == "true"
            assert not host.call(eval, HAS_TF32)


def test_a_benchmark_keeps_the_gpus_default_precision():
    with Arena() as arena:
        assert arena._host().call(eval, HAS_TF32)


def test_a_check_in_this_process_is_in_true_float32_and_restores_the_setting():
    seen = []

    @tf.function
    def step(x):
        return tf.py_function(lambda v: seen.append(eval(HAS_TF32)) or v, [x * 1], tf.float32)

    graphopt.accelerate(step, (tf.ones(2),), passes=["simplify"])
    assert set(seen) == {False}
    assert eval(HAS_TF32)


def test_on_cpu_overrides_tensorflows_choice_of_device():
    done = subprocess.run(
        [sys.executable, "-c", ON_LOGICAL_DEVICES], capture_output=True, text=True
    )
    assert done.stdout.split() == ["CPU:1", "CPU:0"], done.stderr


def test_on_cpu_hides_the_gpu_from_a_worker(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(RECORDS_HIDING)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("HIDDEN", str(tmp_path / "hidden"))
    usual = host_pairs._surroundings()
    with conditions.changed(on="cpu"), Arena(hosts.WorkerHost()) as arena:
        assert host_pairs._surroundings() != usual  # So no idle worker with a GPU is used again.
        arena._host().call(os.getpid)
    assert (tmp_path / "hidden").exists()


def test_reports_and_recipes_name_the_device(plain, tmp_path, cli, with_gpu, offering):
    offering("simplify")
    assert "on the GPU" in (text := cli("verify", plain, plain).out)
    assert "--on cpu" in text
    for arguments in (("bench", "--seconds", 0), ("optimize", "-o", tmp_path / "out")):
        assert json.loads(cli(*arguments, plain, "--json", "--on", "gpu").out)["on"] == "gpu"
    assert graphopt.Recipe.load(tmp_path / "out.recipe.json").measured["on"] == "gpu"
    assert graphopt.rewrite(plain, verify=False, on="cpu").on == "cpu"


@pytest.mark.parametrize(
    ("options", "message"),
    [({"on": "gpu"}, "sees no GPU"), ({"on": "tpu"}, "cpu or gpu"), ({"timeout": 0}, "positive")],
)
def test_bad_conditions_are_refused(plain, options, message, monkeypatch):
    monkeypatch.setattr(devices, "has_gpu", lambda: False)
    with pytest.raises(graphopt.InputError, match=message):
        graphopt.bench(plain, **options)


@pytest.mark.parametrize("command", ["rewrite", "bench"])
def test_a_loop_that_never_ends_is_an_error_with_a_next_step(doubling, cli, command):
    code, _, err = cli(command, doubling, "--timeout", 2)
    assert code == 2
    assert all(words in err for words in ("did not finish", "2 s", "--inputs", "--timeout"))
    assert [path.name for path in doubling.parent.iterdir()] == ["model"]


def test_the_budget_bounds_the_wait_for_the_original(doubling, monkeypatch):
    monkeypatch.setattr(conditions, "_LEAST_PATIENCE", 1)
    with pytest.raises(graphopt.InputError, match=r"did not finish within .* 2(\.\d+)? s"):
        graphopt.optimize(doubling, budget=2)


def test_a_run_in_the_commands_own_process_has_a_deadline_too(doubling):
    line = [sys.executable, "-m", "graphopt", "profile", doubling, "--timeout", "2"]
    done = subprocess.run(line, capture_output=True, text=True, timeout=300)
    assert (done.returncode, "did not finish" in done.stderr) == (2, True)


def test_made_up_values_on_which_the_original_hangs_cost_only_their_check(tmp_path, monkeypatch):
    def serve(x):
        return tf.while_loop(lambda v: tf.reduce_max(abs(v)) > 20, lambda v: [-v], [x])

    monkeypatch.setattr("graphopt.measure.verification.verify.PROBING", hosts.Patience(30, 1))
    monkeypatch.setattr(hosts, "_LATER_CALLS", 1)
    model = save_model(tmp_path / "model", serve, [1, 8])
    found = graphopt.verify(model, model)
    assert found.ok
    assert "large magnitudes, where the original runs beyond its --timeout" in found.unchecked


def test_a_large_model_gets_longer_unless_a_timeout_is_given():
    small, large = (conditions.Conditions().call_seconds(size) for size in (0, 200 << 20))
    assert (small, large) == (45, 245)
    assert conditions.Conditions(timeout=7).call_seconds(200 << 20) == 7
