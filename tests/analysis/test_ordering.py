import pytest
import tensorflow as tf

from graphopt.analysis.effects import Effects
from graphopt.analysis.ordering import After, Ordering
from tests.support import placeholder


def read_then_write():
    handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[])
    pure = tf.negative(placeholder(), "pure")
    read = tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32, name="read")
    tf.negative(read, "aside")
    total = tf.add(read, pure, "total")
    write = tf.raw_ops.AssignVariableOp(resource=handle, value=total, name="write")
    with tf.control_dependencies([write]):
        tf.negative(pure, "after")
        tf.negative(pure, "also_after")


@pytest.fixture(scope="module")
def program(program_of):
    return program_of(read_then_write)


def ordering_of(program):
    return Ordering(program.main, Effects(program))


def test_a_node_inherits_what_it_waits_for(program):
    found = [ordering_of(program).after(program.main[name]) for name in ("pure", "aside", "after")]
    assert found == [After.NOTHING, After.READ, After.READ | After.WRITE]


@pytest.mark.parametrize(
    ("later", "earlier", "expected"),
    [
        ("total", "pure", False),
        ("total", "read", True),
        ("aside", "read", False),
        ("after", "write", True),
    ],
)
def test_a_write_is_always_waited_for_and_a_read_only_before_one(program, later, earlier, expected):
    assert ordering_of(program).must_wait(program.main[later], program.main[earlier]) == expected


@pytest.mark.parametrize(
    ("later", "earlier", "others", "expected"),
    [
        ("after", "write", ["also_after"], True),
        ("after", "write", ["total"], False),
        ("write", "read", ["total"], True),
        ("write", "read", ["pure"], False),
        ("write", "read", ["aside"], False),
    ],
)
def test_a_wait_is_implied_by_one_that_edits_will_keep(program, later, earlier, others, expected):
    nodes = program.main_nodes(later, earlier, *others)
    assert ordering_of(program).is_implied(nodes[0], nodes[1], nodes[2:]) == expected


def test_a_v1_branch_gates_what_follows_it(program_of):
    def build():
        x = placeholder()
        taken = tf.raw_ops.Switch(data=x, pred=x > 0)[1]
        tf.negative(tf.identity(taken, "pivot"), "inside")

    program = program_of(build)
    ordering, (x, pivot, inside) = ordering_of(program), program.main_nodes("x", "pivot", "inside")
    assert ordering.is_gated(inside) and not ordering.is_gated(x)
    assert ordering.must_wait(inside, pivot) and not ordering.is_implied(inside, pivot, [x])
