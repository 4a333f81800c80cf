import contextlib
import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

import graphopt
from graphopt.cli.main import main
from graphopt.errors import GraphoptError, RunError, summarise
from graphopt.rewriting import Try, registry
from graphopt.rewriting.options import PassSpec

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=20,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def private_folders(tmp_path_factory, monkeypatch):
    """No test reads or writes the user's own device profiles."""
    home = tmp_path_factory.mktemp("home")
    for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(home))


@pytest.fixture
def cli(capfd):
    """Runs a command line in this process, which spares it TensorFlow's import."""

    def run(*arguments):
        capfd.readouterr()
        code = main([str(argument) for argument in arguments])
        return Outcome(code, *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def corpus():
    folder = os.environ.get("GRAPHOPT_CORPUS")
    if not folder:
        pytest.skip("GRAPHOPT_CORPUS does not name a folder of real models")
    return Path(folder)


@pytest.fixture
def own_passes(monkeypatch):
    """The passes that the test registers go away with it."""
    graphopt.list_passes()
    monkeypatch.setattr(registry, "REGISTERED", dict(registry.REGISTERED))


@pytest.fixture
def offering(own_passes):
    """Leaves a search only these passes, each behind those it needs. It opens with the first."""

    def offer(*bundles):
        known = registry.REGISTERED
        for name, entry in known.items():
            tries = [way for way in entry.place.tries if way.alone]
            known[name] = replace(entry, place=replace(entry.place, tries=tries))
        for index, (*needs, last) in enumerate(map(str.split, bundles)):
            entry, options = known[PassSpec.parse(last).name], last.partition(":")[2]
            tries = [*entry.place.tries, Try(1, options, needs, usual=not index)]
            place = replace(entry.place, tries=tries, ops=None, serves="any")
            known[entry.name] = replace(entry, place=place)

    return offer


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
