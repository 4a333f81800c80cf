import itertools

import pytest
import tensorflow as tf

from tests.support import placeholder, save_graph


@pytest.fixture
def graphs(tmp_path):
    """A graph `y = function(x)` for each function. One that returns a dict names its outputs."""
    numbers = itertools.count()

    def build(*functions, shape=(None, 4), dtype=tf.float32):
        def add(function):
            found = function(placeholder(*shape, dtype=dtype))
            for name, value in found.items() if isinstance(found, dict) else [("y", found)]:
                tf.identity(value, name)

        paths = [tmp_path / f"{next(numbers)}.pb" for _ in functions]
        return [save_graph(p, lambda f=f: add(f)) for p, f in zip(paths, functions, strict=True)]

    return build
