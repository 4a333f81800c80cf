"""XLA's sort, variadic reduce and scatter, against what XLA itself computes."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2 as protos

import graphopt
from tests.porting.test_export import exported
from tests.support import decline_reasons, op_counts, rewrite, run, save_model, weights

F, N = tf.float32, tf.int32
ROWS = protos.ScatterDimensionNumbers(
    update_window_dims=[1],
    inserted_window_dims=[0],
    scatter_dims_to_operand_dims=[0, 1],
    index_vector_dim=1,
)
STARTS = np.int32([[0, 0], [2, 4], [2, 3], [-1, 0], [1, 6], [9, 1]])
TIES = np.round(weights(3, 7) * 2) / 2 + 0


def traced(function, *dtypes):
    specs = [tf.TensorSpec((), dtype) for dtype in dtypes]
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def places(x):
    return tf.reshape(tf.range(21), x.shape)


def arg_max(x, axes):
    def better(a, i, b, j):
        return tf.maximum(a, b), tf.where((a > b) | ((a == b) & (i < j)), i, j)

    first = tf.constant(-np.inf), tf.constant(0)
    return xla.variadic_reduce((x, places(x)), first, axes, traced(better, F, N, F, N))


def ordered(x, axis, before):
    comparator = traced(lambda a, b, i, j: before(a, b), F, F, N, N)
    return xla.variadic_sort((x, places(x)), dimension=axis, comparator=comparator, is_stable=True)


def scattered(x, combine, starts=STARTS):
    return xla.scatter(x, starts, weights(len(starts), 2), traced(combine, F, F), ROWS)


FORMS = {
    "argmax": lambda x: arg_max(x, [1]),
    "argmax-of-all": lambda x: arg_max(x, [0, 1]),
    "falling": lambda x: ordered(x, 1, lambda a, b: a > b),
    "rising": lambda x: ordered(x, 0, lambda a, b: b > a),
    "by-size": lambda x: ordered(x, 1, lambda a, b: tf.abs(a) < tf.abs(b)),
    "add": lambda x: scattered(x, lambda a, b: a + b),
    "set": lambda x: scattered(x, lambda a, b: tf.identity(b), STARTS[[0, 1, 3, 4]]),
    "multiply": lambda x: scattered(x, lambda a, b: a * b),
    "largest": lambda x: scattered(x, lambda a, b: tf.maximum(a, b)),
}


def saved(path, forms):
    @tf.function(jit_compile=True, autograph=False)
    def compiled(x):
        return {f"{n}{i}": y for n, f in forms.items() for i, y in enumerate(tf.nest.flatten(f(x)))}

    return save_model(path, lambda x: compiled(x), [3, 7])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("variadic") / "m", FORMS)


def test_no_xla_op_is_left(model):
    result = rewrite(model, "no-xla", inputs={"x": TIES})
    assert not [op for op in op_counts(result.model) if "Xla" in op]
    got = run(result.model, x=TIES)
    for name, want in run(model, x=TIES).items():
        np.testing.assert_allclose(got[name], want, 1e-6, err_msg=name)


@pytest.mark.parametrize("target", ["onnx", "tflite"])
def test_they_export(tmp_path, in_process, target):
    forms = {name: form for name, form in FORMS.items() if (name, target) != ("largest", "tflite")}
    exported(saved(tmp_path / "m", forms), target, tmp_path, inputs={"x": TIES})


def test_a_scatter_of_its_own_kind_is_declined(tmp_path):
    model = saved(tmp_path / "m", {"odd": lambda x: scattered(x, lambda a, b: a * a + b)})
    result = graphopt.rewrite(model, "no-xla", verify=False)
    assert "it combines in a way of its own" in decline_reasons(result)


def test_a_window_over_variables_does_not_count_as_writing_them(tmp_path, in_process):
    kernel = tf.Variable(weights(1, 1, 2, 2))

    @tf.function(jit_compile=True, autograph=False)
    def pooled(x):
        larger, x = traced(lambda a, b: tf.maximum(a, b), F, F), tf.nn.conv2d(x, kernel, 1, "SAME")
        return (
            tf.ensure_shape(xla.reduce_window(x, -np.inf, larger, [1, 2, 2, 1]), [1, 3, 3, 2])
            @ kernel[0, 0]
        )

    model = save_model(tmp_path / "m", lambda x: pooled(x), [1, 4, 4, 2], kernel=kernel)
    assert graphopt.inspect(model, "no-xla").blockers
    exported(model, "onnx", tmp_path)
