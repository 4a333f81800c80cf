"""Chains that are longer than Python's stack is deep."""

import sys

import tensorflow as tf

import graphopt
from graphopt.analysis.facts import Facts
from tests.support import save_graph

LENGTH = sys.getrecursionlimit() + 100


def test_a_guess_follows_a_chain_of_defaults(tmp_path):
    def build():
        x = tf.constant([1.0, 2.0])
        for _ in range(LENGTH):
            x = tf.raw_ops.PlaceholderWithDefault(input=x, shape=[None])
        tf.identity(x, name="y")

    program = graphopt.load(save_graph(tmp_path / "g.pb", build)).program
    program.main.fed.update(node.name for node in program.main.find("PlaceholderWithDefault"))
    assert Facts(program, {}).of(program.main.value("y")).shape == (2,)


def test_hoisting_reads_a_chain_of_conditions(tmp_path):
    def condition(step):
        holds = step < 3
        for _ in range(LENGTH):
            holds &= step < 5
        return holds

    def build():
        tf.compat.v1.disable_control_flow_v2()
        try:
            tf.while_loop(condition, lambda step: [step + 1], [tf.constant(0)])
        finally:
            tf.compat.v1.enable_control_flow_v2()

    path = save_graph(tmp_path / "g.pb", build)
    assert graphopt.rewrite(path, ["hoist-slices"], verify=False).model.program.main.find("Enter")
