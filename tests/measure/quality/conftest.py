import pytest

from graphopt.measure.hosts import Host


@pytest.fixture
def here(monkeypatch):
    """The models run in this process, which spares a worker TensorFlow's import."""
    monkeypatch.setattr("graphopt.measure.quality.guard.WorkerHost", Host)
