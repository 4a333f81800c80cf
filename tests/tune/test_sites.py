import math

import pytest
import tensorflow as tf

import graphopt
from graphopt import PassSpec
from graphopt.analysis.fact import Fact
from graphopt.measure.request import Request
from graphopt.measure.timing.paired import SpeedUp
from graphopt.search.sites import SiteSelector
from graphopt.search.variants import VariantBuilder
from tests.support import op_counts, placeholder, save_graph, weights

EXAMPLE = {"x:0": Fact((2, 6, 6, 4))}


class ScriptedArena:
    """Runs each trial, so that it must be valid, and then reports the next scripted ratio."""

    def __init__(self, *ratios):
        self.ratios = list(ratios)

    def call(self, function, trial):
        assert function(trial).ratio > 0
        return SpeedUp(*[self.ratios.pop(0)] * 3)


@pytest.fixture
def builder(tmp_path):
    def build():
        x = placeholder(None, 6, 6, 4)
        for seed, window in enumerate([3, 3, 5]):
            x = tf.nn.conv2d(x, weights(window, window, 1, 4, seed=seed), 1, "SAME")
            x = tf.tanh(x * 0.2) if window == 3 else tf.sigmoid(x * 0.2)

    model = graphopt.load(save_graph(tmp_path / "graph.pb", build))
    return VariantBuilder(model, Request())


def narrowed(builder, name, arena):
    spec = PassSpec.parse(name)
    return SiteSelector(arena, builder, EXAMPLE).narrowed(spec, builder.original, math.inf)


def test_a_repeated_block_is_timed_once_and_decided_as_one(builder):
    arena = ScriptedArena(2.0, 0.5)
    counts = op_counts(builder.build([narrowed(builder, "depthwise", arena)]).model)
    assert (counts["DepthwiseConv2dNative"], counts["Conv2D"], arena.ratios) == (2, 1, [])


def test_a_pass_that_wins_nowhere_is_left_out(builder):
    assert narrowed(builder, "depthwise", ScriptedArena(1.0, 0.9)) is None


def test_clusters_are_chosen_by_key(builder):
    spec = narrowed(builder, "jit-cluster:ops=elementwise", ScriptedArena(0.5, 2.0))
    assert builder.build([spec]).reports[-1].applied == 1
