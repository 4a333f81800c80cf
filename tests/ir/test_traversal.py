from itertools import pairwise

import networkx as nx
from hypothesis import given
from hypothesis import strategies as st

from graphopt.ir import Graph, traversal
from graphopt.ir.garbage import collected_rarely


def names(nodes):
    return {node.name for node in nodes}


@collected_rarely()
def test_a_long_chain_needs_no_recursion():
    graph = Graph()
    # The last reader comes first, so that a walk has to go the whole way down.
    chain = [graph.add("NoOp", str(index)) for index in range(100_000)]
    for later, earlier in pairwise(chain):
        graph.add_control(earlier, later)
    assert traversal.topological_order(graph) == chain[::-1]
    assert len(traversal.ancestors(chain[:1])) == len(traversal.descendants(chain[-1:])) == 100_000


@given(st.permutations(range(8)), st.sets(st.tuples(st.integers(0, 7), st.integers(0, 7))))
def test_walks_agree_with_networkx(ranks, pairs):
    graph = Graph()
    nodes = [graph.add("NoOp", "n") for _ in ranks]
    for first, second in sorted(pairs):
        if ranks[first] < ranks[second]:
            graph.add_control(nodes[first], nodes[second])
    order = [node.name for node in traversal.topological_order(graph)]
    assert sorted(order) == sorted(graph.nx)
    assert [(a, b) for a, b in graph.nx.edges() if order.index(a) > order.index(b)] == []
    for node in nodes:
        name = node.name
        assert names(traversal.ancestors([node])) == {name} | nx.ancestors(graph.nx, name)
        assert names(traversal.descendants([node])) == {name} | nx.descendants(graph.nx, name)


def test_a_graph_that_is_in_order_keeps_it(graph):
    assert traversal.topological_order(graph) == list(graph)


def test_a_loop_is_ordered_without_its_back_edge(graph):
    step = graph.add("NextIteration", "step")
    merge = graph.add("Merge", "merge", [graph.value("y"), step.output()])
    graph.connect(merge.output(), step, 0)
    assert traversal.topological_order(graph)[-2:] == [merge, step]


def test_ancestors_include_a_stop_but_nothing_behind_it(graph):
    assert names(traversal.ancestors([graph["y"]], {"halves"})) == {"y", "halves", "gate"}


def test_post_order_cuts_cycles_and_skips_what_is_done():
    needs = {"a": "bd", "b": "c", "c": "a", "d": "e"}
    assert traversal.post_order("ad", needs.__getitem__, done="d") == ["c", "b", "a"]


def test_a_sole_reader_is_all_that_depends_on_a_node(graph):
    x = graph["x"]
    assert traversal.sole_reader(x) is graph["halves"]
    assert traversal.sole_reader(graph["halves"]) is None
    graph.pinned.add("x")
    assert traversal.sole_reader(x) is None
    graph.pinned.clear()
    graph.add_control(x, graph["done"])
    assert traversal.sole_reader(x) is None
