import numpy as np

import graphopt
from graphopt.rewriting.building import Builder
from tests.support import placeholder, save_graph


def test_a_shape_mixes_numpy_integers_with_sizes(tmp_path):
    model = graphopt.load(save_graph(tmp_path / "g.pb", lambda: -placeholder(None, 2, 3)))
    x = model.program.main.value("x")
    build = Builder(x.node)
    shape = build.vector([build.size_of(x, 0), np.prod([2, 3])])
    assert [value.dtype for value in shape.node.inputs] == ["int32", "int32"]
