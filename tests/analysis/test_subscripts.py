import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from graphopt.analysis.facts import Facts
from graphopt.analysis.subscripts import axis_labels, slice_subscripts
from tests.support import placeholder, weights

X = weights(3, 4, 5)
BOUND = st.none() | st.integers(-6, 6)
ITEM = st.none() | st.integers(-3, 2) | st.builds(slice, BOUND, BOUND, st.sampled_from([1, 2, -1]))


def question(program, op):
    (node,) = program.main.find(op)
    return node, [Facts(program).of(value) for value in node.inputs]


@settings(max_examples=50)
@given(st.lists(ITEM, min_size=1, max_size=3), st.none() | st.integers(0, 3))
def test_the_spelled_out_slice_takes_the_same_elements(program_of, items, ellipsis):
    index = tuple(items) if ellipsis is None else (*items[:ellipsis], ..., *items[ellipsis:])
    program = program_of(lambda: placeholder(*X.shape)[index])
    found = slice_subscripts(*question(program, "StridedSlice"))
    assert [item.axis for item in found if item.axis is not None] == [0, 1, 2]
    taken = X[tuple(None if item.axis is None else item.cut for item in found)]
    dropped = tuple(position for position, item in enumerate(found) if item.drops_axis)
    np.testing.assert_array_equal(taken.squeeze(dropped), tf.constant(X)[index], strict=True)


def test_a_run_time_bound_leaves_only_its_own_axis_unknown(program_of):
    program = program_of(lambda: placeholder(3, 4, 5)[1:, : placeholder(name="n", dtype=tf.int32)])
    found = slice_subscripts(*question(program, "StridedSlice"))
    assert [item.cut for item in found[:2]] == [slice(1, None, 1), None]
    assert [item.is_whole for item in found] == [False, False, True]


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bqd,bkd->bqk", [(2, 3, 4), (2, 5, 4)]),
        ("...d,de->...e", [(2, 3, 4), (4, 5)]),
        ("...ij,...jk->...ik", [(2, 3, 4, 5), (3, 5, 2)]),
        ("i...j->j...", [(2, 3, 4, 5)]),
        ("...i,i->...", [(4,), (4,)]),
    ],
)
def test_the_spelled_out_equation_gives_the_same_product(program_of, equation, shapes):
    def einsum(operands):
        return tf.raw_ops.Einsum(inputs=operands, equation=equation)

    program = program_of(lambda: einsum([placeholder(*shape) for shape in shapes]))
    terms, result = axis_labels(*question(program, "Einsum"))
    letters = str.maketrans("123456789", "ABCDEFGHI")
    spelled, arrays = f"{','.join(terms)}->{result}", [weights(*shape) for shape in shapes]
    assert "." not in spelled
    product = np.einsum(spelled.translate(letters), *arrays)
    np.testing.assert_allclose(product, einsum(arrays), atol=1e-5)


@pytest.mark.parametrize("equation", ["ij", "ijk->i", "i->i", "ij->k", "...j->j", "ij,jk->ik"])
def test_an_equation_that_does_not_fit_has_no_labels(program_of, equation):
    program = program_of(lambda: tf.raw_ops.Einsum(inputs=[placeholder(2, 3)], equation="ij->ji"))
    node, inputs = question(program, "Einsum")
    node.set_attr("equation", equation)
    assert axis_labels(node, inputs) is None
