import numpy as np
import pytest
import tensorflow as tf

from graphopt.analysis.facts import Facts
from graphopt.analysis.failures import cannot_fail
from tests.support import placeholder

SAFE = {
    "unary": tf.exp,
    "own size": lambda x: x + tf.exp(x),
    "bias": lambda x: x + tf.ones([4]),
    "product": lambda x: x @ tf.ones([4, 2]),
    "range of rows": lambda x: x[2:9],
    "column": lambda x: x[:, 3],
}
UNSAFE = {
    "first row": lambda x: x[0],
    "fixed rows": lambda x: x + tf.ones([2, 4]),
    "inner size": lambda x: tf.ones([1, 2]) @ x,
    "reshape": lambda x: tf.reshape(x, [-1, 8]),
    "gather": lambda x: tf.gather(x, [1]),
    "squeeze": lambda x: tf.squeeze(x, [0]),
}


def fails(function, rows):
    try:
        function(tf.constant(np.ones((rows, 4), np.float32)))
    except tf.errors.InvalidArgumentError:
        return True
    return False


@pytest.mark.parametrize("kind", SAFE | UNSAFE)
def test_an_op_is_proved_safe_when_no_batch_makes_it_fail(program_of, kind):
    function = (SAFE | UNSAFE)[kind]
    program = program_of(lambda: tf.identity(function(placeholder(None, 4)), "y"))
    node = program.main["y"].inputs[0].node
    assert cannot_fail(Facts(program).scope(program.main), node) == (kind in SAFE)
    assert any(fails(function, rows) for rows in range(4)) == (kind in UNSAFE)
