from pathlib import Path
from unittest.mock import Mock

import pytest

from graphopt.measure.hosts import Host, Loaded, settle
from graphopt.targets.runner import Loader
from graphopt.targets.tensorflow.loaders import tensorflow_loader
from graphopt.workers.worker import Worker


def test_only_the_first_opening_uses_a_resident_and_it_stays_loaded():
    runners = []

    def load(_):
        runners.append(Mock())
        return runners[-1]

    host = Host()
    resident = Loaded(host, Loader(Path(), "session", load))
    resident.load()
    with host.housing([resident]):
        for count in (1, 2):
            with host.opened(resident.loader):
                assert len(runners) == count
    assert resident.is_loaded
    assert [runner.close.called for runner in runners] == [False, True]
    resident.close()


def test_models_that_two_processes_load_into_one_host_stay_apart():
    """A worker times sites by itself, beside the candidates that the search has loaded there."""
    keys = set()
    for _ in range(2):
        with Worker(imports_tensorflow=False) as worker:
            keys.add(worker.call(Loaded, Host(), tensorflow_loader(Path(), "session"))._key)
    assert len(keys) == 2


@pytest.mark.parametrize(("busy_naps", "naps"), [(0, 1), (3, 4), (1000, 25)])
def test_settling_waits_for_spinning_threads_but_not_for_ever(monkeypatch, busy_naps, naps):
    clock = Mock()
    clock.process_time = lambda: min(clock.sleep.call_count, busy_naps)
    monkeypatch.setattr("graphopt.measure.hosts.time", clock)
    settle()
    assert clock.sleep.call_count == naps
