import math

import pytest
import tensorflow as tf

import graphopt
from graphopt import PassSpec
from graphopt.analysis.fact import Fact
from graphopt.measure.request import Request
from graphopt.measure.timing.paired import SpeedUp
from graphopt.search.sites import SiteSelector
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
def model(tmp_path):
    def build():
        x = placeholder(None, 6, 6, 4)
        for seed, window in enumerate([3, 3, 5]):
            x = tf.nn.conv2d(x, weights(window, window, 1, 4, seed=seed), 1, "SAME")
            x = tf.tanh(x * 0.2) if window == 3 else tf.sigmoid(x * 0.2)

    return graphopt.load(save_graph(tmp_path / "graph.pb", build))


def narrowed(model, name, arena):
    spec = PassSpec.parse(name)
    return SiteSelector(arena.call, Request(), EXAMPLE).narrowed(spec, model, math.inf)


def test_a_repeated_block_is_timed_once_and_decided_as_one(model):
    arena = ScriptedArena(2.0, 0.5)
    counts = op_counts(
        graphopt.rewrite(model, narrowed(model, "depthwise", arena), verify=False).model
    )
    assert (counts["DepthwiseConv2dNative"], counts["Conv2D"], arena.ratios) == (2, 1, [])


def test_a_pass_that_wins_nowhere_is_left_out(model):
    assert narrowed(model, "depthwise", ScriptedArena(1.0, 0.9)) is None


def test_clusters_are_chosen_by_key(model):
    spec = narrowed(model, "jit-cluster:ops=elementwise", ScriptedArena(0.5, 2.0))
    assert graphopt.rewrite(model, spec, verify=False).passes[-1].applied == 1
