import pytest

import graphopt
from tests.support import save_graph


@pytest.fixture(scope="session")
def program_of(tmp_path_factory):
    """Reads the graph that a function builds. Keyword arguments go to `graphopt.load`."""
    path = tmp_path_factory.mktemp("analysis") / "g.pb"
    return lambda build, **options: graphopt.load(save_graph(path, build), **options).program
