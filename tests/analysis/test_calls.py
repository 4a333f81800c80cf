import pytest
import tensorflow as tf

from graphopt.analysis import calls
from graphopt.analysis.entry_points import select_signature
from tests.support import placeholder


def traced(function, **options):
    return tf.function(function, input_signature=[tf.TensorSpec([])], autograph=False, **options)


def holding(program, op):
    (function,) = (function for function in program.functions.values() if function.find(op))
    return function


@pytest.fixture
def nested(program_of):
    """`y` runs an outer function twice, which runs an inner one three times."""
    inner, unused = traced(lambda x: tf.sin(x)), traced(lambda x: tf.cos(x))
    outer = traced(lambda x: tf.exp(inner(inner(inner(x)))))

    def build():
        x = placeholder()
        tf.identity(outer(outer(x)), "y")
        unused(inner(x))

    program = program_of(build, outputs="y")
    return program, *(holding(program, op) for op in ("Sin", "Exp", "Cos"))


def test_counts_multiply_and_leave_out_what_the_signature_does_not_run(nested):
    program, inner, outer, unused = nested
    graph, signature = calls.CallGraph(program), select_signature(program)
    counts = graph.counts(signature)
    assert (counts[outer], counts[inner], counts[unused]) == (2, 6, 0)
    assert set(graph.functions_of(graph.signature_nodes(signature))) == {inner, outer}


def test_callees_come_before_their_callers(nested):
    program, inner, outer, _ = nested
    graph = calls.CallGraph(program)
    assert graph.bottom_up.index(inner) < graph.bottom_up.index(outer)
    assert (graph.bottom_up[-1], graph.recursive) == (program.main, set())


def test_only_the_functions_on_a_cycle_are_recursive(nested):
    program, inner, outer, _ = nested
    inner.change_op(inner.find("Sin")[0], outer.name)
    assert calls.CallGraph(program).recursive == {inner, outer}


@pytest.mark.parametrize(
    ("build", "ops", "skipped"),
    [
        (lambda x: tf.cond(x > 0, lambda: tf.sin(x), lambda: tf.cos(x)), ["Sin", "Cos"], 1),
        (
            lambda x: tf.switch_case(tf.cast(x, "int32"), [lambda: -x, lambda: x * x]),
            ["Neg", "Mul"],
            1,
        ),
        (lambda x: tf.while_loop(tf.math.is_nan, lambda z: [tf.sin(z)], [x]), ["IsNan", "Sin"], 0),
    ],
    ids=["if", "case", "while"],
)
def test_bodies_come_in_order_and_a_selector_is_no_operand(program_of, build, ops, skipped):
    program = program_of(lambda: build(placeholder()))
    (node,) = calls.call_sites(program, program.main)
    assert calls.bodies(program, node) == [holding(program, op) for op in ops]
    assert calls.operands(node) == node.inputs[skipped:]
    assert calls.runs_function(node) and calls.callee(program, node) is None
    del program.functions[holding(program, ops[0]).name]
    assert calls.bodies(program, node) == []


@pytest.mark.parametrize("compiled", [False, True])
def test_a_call_says_whether_it_needs_xla(program_of, compiled):
    program = program_of(lambda: traced(lambda x: -x, jit_compile=compiled)(placeholder()))
    (call,) = calls.call_sites(program, program.main)
    assert calls.callee(program, call) is holding(program, "Neg")
    assert calls.must_compile(program, call) == compiled
