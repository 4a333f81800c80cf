import contextlib

import pytest

from graphopt.errors import GraphoptError, RunError, summarise


class InProcess(contextlib.nullcontext):
    """A Worker's interface without its process, which would import TensorFlow again."""

    def __init__(self, *_, **__):
        super().__init__(self)

    def call(self, function, *arguments, timeout=None):
        try:
            return function(*arguments)
        except GraphoptError:
            raise
        except Exception as error:
            raise RunError(summarise(error)) from error

    def close(self):
        pass


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr("graphopt.porting.converting.Worker", InProcess)
    monkeypatch.setattr("graphopt.measure.subject.Worker", InProcess)
