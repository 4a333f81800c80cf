"""Each edit of a function's interface leaves a graph that TensorFlow runs."""

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from graphopt.analysis import calls, op_kinds
from graphopt.ir import interface
from graphopt.ir.traversal import ancestors
from graphopt.ir.validate import validate
from graphopt.porting.pruning import prune_interfaces
from tests.support import placeholder, run, save_graph

X = np.float32([1, -2, 3])


def loaded(tmp_path, build):
    path = save_graph(tmp_path / "g.pb", lambda: tf.identity(build(placeholder(3)), "y"))
    return graphopt.load(path, outputs="y")


def loop(x):
    def body(i, spare, total):
        return i + 1, spare * 3, total + x

    return tf.while_loop(lambda i, *_: i < 2, body, [0, x, x])[2]


def branch(x):
    other = x * 5
    return tf.cond(x[0] > 0, lambda: (other, x * 3), lambda: (-other, x))[1]


@pytest.mark.parametrize(("build", "ops"), [(loop, op_kinds.LOOPS), (branch, op_kinds.BRANCHES)])
def test_an_unneeded_operand_and_its_output_go(tmp_path, build, ops):
    model = loaded(tmp_path, build)
    program = model.program
    (site,) = program.main.find(*ops)
    for unread in site.outputs:
        for reader in unread.readers:
            if not reader.output().readers:
                program.main.remove(reader)
    inputs, outputs = len(site.inputs), len(site.outputs)
    assert prune_interfaces(program)
    assert (len(site.inputs) < inputs, len(site.outputs) < outputs) == (True, True)
    for function in calls.bodies(program, site):
        for node in [n for n in function if n not in ancestors(function.results)]:
            if node not in function.arguments:
                function.remove(node)
        validate(function)
    np.testing.assert_array_equal(run(model, x=X)["y"], X * 3)


def test_a_new_loop_variable_reaches_the_body(tmp_path):
    model = loaded(tmp_path, loop)
    main = model.program.main
    (site,) = main.find(*op_kinds.LOOPS)
    condition, body = calls.bodies(model.program, site)
    interface.add_argument(condition, "step", "float32", (3,))
    step = interface.add_argument(body, "step", "float32", (3,)).output()
    interface.add_result(body, "step", step)
    interface.add_operand(
        site, main.add("Neg", "minus", [main.value("x")], {"T": "float32"}).output(), (3,)
    )
    (total,) = (node for node in body.find("AddV2") if node.attr("T") == "float32")
    body.set_input(total, 1, step)
    np.testing.assert_array_equal(run(model, x=X)["y"], -X)


def test_a_mark_counts_as_an_edit(tmp_path):
    program = loaded(tmp_path, tf.function(tf.negative)).program
    (function,), before = program.functions.values(), program.edits.count
    interface.mark(function, calls.MUST_COMPILE)
    assert calls.header_flag(function, calls.MUST_COMPILE)
    assert program.edits.count > before
    interface.unmark(function, calls.MUST_COMPILE)
    assert calls.MUST_COMPILE not in interface.marks(function)
