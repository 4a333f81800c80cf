from pathlib import Path

from graphopt.measure.hosts import Host, Loaded
from graphopt.targets.tensorflow.loaders import tensorflow_loader
from graphopt.workers.worker import Worker


def test_models_that_two_processes_load_into_one_host_stay_apart():
    """A worker times sites by itself, beside the candidates that the search has loaded there."""
    keys = set()
    for _ in range(2):
        with Worker(imports_tensorflow=False) as worker:
            keys.add(worker.call(Loaded, Host(), tensorflow_loader(Path(), "session"))._key)
    assert len(keys) == 2
