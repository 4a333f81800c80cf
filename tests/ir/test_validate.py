import pytest

from graphopt import InputError
from graphopt.ir.validate import validate


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda g: g.add_control(g["done"], g["gate"]), "cycle that is not a loop"),
        (lambda g: g.set_input(g["y"], 0, g.value("y")), "Nodes y and y lie on a cycle"),
        (lambda g: g["halves"].set_attr("num", 1), "reads halves:1, but Unpack has 1 output"),
        (lambda g: g.remove(g["x"]), r"halves has 0 input\(s\), but Unpack takes 1"),
        (lambda g: g.add("AddN", "sum", g["y"].inputs, {"N": 3}), "AddN takes 3"),
    ],
)
def test_a_broken_edit_is_named(graph, edit, message):
    validate(graph)
    edit(graph)
    with pytest.raises(InputError, match=message):
        validate(graph)


def test_a_cycle_is_a_loop_only_through_next_iteration(graph):
    step = graph.add("NextIteration", "step", attrs={"T": "float32"})
    merge = graph.add("Merge", "merge", [graph.value("y"), step.output()], {"T": "float32", "N": 2})
    graph.connect(merge.output(), step, 0)
    validate(graph)
    graph.change_op(step, "Identity")
    with pytest.raises(InputError, match="cycle"):
        validate(graph)


def test_only_a_registered_op_has_its_ports_counted(graph):
    node = graph.add("Unheard", "n", graph["y"].inputs)
    graph.add("Neg", "reader", [node.output(5)], {"T": "float32"})
    validate(graph)
    graph.change_op(node, "Sub")
    with pytest.raises(InputError, match="reads n:5"):
        validate(graph)
