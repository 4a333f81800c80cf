from hypothesis import given
from hypothesis import strategies as st

from graphopt.ir import Graph
from graphopt.ir.text import to_text


def names(items):
    return [item.name for item in items]


def test_edges_keep_ports_slots_and_waits_apart(graph):
    halves, y = graph["halves"], graph["y"]
    assert names(y.inputs) == ["halves:1", "halves:0"]
    assert (names(y.control_inputs), names(graph.control_outputs(y))) == (["gate"], ["done"])
    assert graph.uses(graph.value("halves:1")) == [(y, 0)]
    assert graph.uses(graph.value("halves")) == [(y, 1)]
    assert (graph.predecessors(halves), y.output().readers) == ([graph["x"]], [])


def test_a_wait_beside_a_read_is_one_more_edge(graph):
    halves, y = graph["halves"], graph["y"]
    graph.add_control(halves, y)
    graph.add_control(halves, y)
    assert sorted(names(y.control_inputs)) == ["gate", "halves"]
    graph.remove_control(halves, y)
    assert (names(y.inputs), names(y.control_inputs)) == (["halves:1", "halves:0"], ["gate"])


def test_a_taken_name_gets_a_free_variant(graph):
    taken, original = graph.add("NoOp", "y_1"), graph["y"]
    added = graph.add("NoOp", "y")
    assert added.name not in ("y", "y_1")
    assert (graph["y"], graph["y_1"], graph[added.name]) == (original, taken, added)


def test_set_input_changes_one_slot(graph):
    graph.set_input(graph["y"], 0, graph.value("halves:0"))
    assert names(graph["y"].inputs) == ["halves:0", "halves:0"]
    assert graph.value("halves:1").readers == []


def test_redirect_moves_one_port_and_spares_the_new_producer(graph):
    old = graph.value("halves:1")
    wrapper = graph.add("Neg", "wrapper", [old], {"T": "float32"})
    graph.redirect(old, wrapper.output())
    assert names(graph["y"].inputs) == ["wrapper:0", "halves:0"]
    assert wrapper.inputs == [old]


def test_rename_keeps_every_edge(graph):
    before = to_text(graph)
    graph.rename(graph["halves"], "parts")
    graph.rename(graph["y"], "z")
    expected = before.replace("halves", "parts").replace("y =", "z =").replace("^y", "^z")
    assert sorted(to_text(graph).splitlines()) == sorted(expected.splitlines())
    assert "y" not in graph


def test_find_follows_a_changed_op(graph):
    y = graph["y"]
    graph.change_op(y, "Mul")
    assert (graph.find("Sub"), graph.find("Mul"), graph.nx.nodes["y"]["op"]) == ([], [y], "Mul")
    assert "Sub" not in graph.op_types
    assert names(y.inputs) == ["halves:1", "halves:0"]


def test_a_removed_node_is_not_its_successor_in_name(graph):
    gate = graph["gate"]
    graph.remove(gate)
    graph.add("NoOp", "gate")
    assert "gate" in graph and gate not in graph
    assert graph["y"].control_inputs == []


def test_nodes_may_be_removed_while_iterating(graph):
    for node in graph:
        graph.remove(node)
    assert (len(graph), graph.op_types, graph.nx.number_of_edges()) == (0, [], 0)


def test_a_copy_shares_attributes_but_no_edit(graph):
    graph.pinned.add("y")
    before, copy = to_text(graph), graph.copy()
    assert (to_text(copy), copy.pinned) == (before, {"y"})
    assert copy["x"].attrs["shape"] is graph["x"].attrs["shape"]
    copy["x"].set_attr("shape", (2, 5))
    copy.set_input(copy["y"], 0, copy.value("halves:0"))
    copy.remove(copy["gate"])
    copy.pinned.add("x")
    copy.fed.add("x")
    assert (to_text(graph), graph.pinned, graph.fed) == (before, {"y"}, set())


PICK = st.integers(0, 5)


@given(st.lists(st.tuples(st.sampled_from(["set", "redirect", "rename"]), PICK, PICK), min_size=3))
def test_edits_agree_with_plain_lists_of_inputs(edits):
    graph = Graph()
    sources = [graph.add("Placeholder", "x").output() for _ in range(6)]
    expected = {graph.add("Sub", "y", sources[i : i + 2]): sources[i : i + 2] for i in range(3)}
    readers = list(expected)
    for edit, first, second in edits:
        if edit == "set":
            graph.set_input(readers[first // 2], first % 2, sources[second])
            expected[readers[first // 2]][first % 2] = sources[second]
        elif edit == "redirect":
            graph.redirect(sources[first], sources[second])
            for inputs in expected.values():
                inputs[:] = [sources[second] if v == sources[first] else v for v in inputs]
        else:
            graph.rename(sources[first].node, "x")
            graph.rename(readers[second // 2], "x")
    assert {reader: reader.inputs for reader in readers} == expected
    assert sum(len(source.readers) for source in sources) == 6
