import numpy as np
import pytest
import tensorflow as tf

import graphopt
from tests.support import placeholder, rewrite, run, save_graph, weights


@pytest.fixture
def graph_of(tmp_path):
    """Saves `y = build(x)`, or `build(x, x1, ...)`, as a GraphDef."""

    def save(build, *shapes, dtype=tf.float32):
        def whole():
            names = ["x", *(f"x{index}" for index in range(1, len(shapes)))]
            inputs = [
                placeholder(*s, name=n, dtype=dtype) for s, n in zip(shapes, names, strict=True)
            ]
            tf.identity(build(*inputs), name="y")

        return save_graph(tmp_path / f"{len(list(tmp_path.iterdir()))}.pb", whole)

    return save


@pytest.fixture
def rewritten():
    """Rewrites with verification, and compares on sizes that differ on every dynamic axis."""

    def apply(path, *passes, **feeds):
        feeds = {k: weights(*v, seed=9) if isinstance(v, tuple) else v for k, v in feeds.items()}
        result = rewrite(path, *passes, inputs=feeds)
        before, after = run(path, **feeds), run(result.model, **feeds)
        for name, expected in before.items():
            np.testing.assert_allclose(after[name], expected, atol=2e-5 * np.abs(expected).max())
        return result

    return apply


@pytest.fixture
def untouched():
    """Checks that the pass changes nothing, and returns its reasons."""

    def check(path, name):
        (report,) = graphopt.rewrite(path, [name], verify=False).passes
        assert report.applied_sites == []
        return {site.detail for site in report.declined_sites}

    return check
