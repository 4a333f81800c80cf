"""A model that is right on the user's one example, and wrong near it, fails verification."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import graphopt
from graphopt.analysis.size_checks import has_empty_window
from graphopt.measure.verification.sizes import InputAxis, try_sizes
from graphopt.rewriting import Any, Op, apply_rules, rule
from tests.support import placeholder, save_graph, save_model, weights

IMAGE = {"x": weights(1, 8, 8, 2)}


def where_size(condition):
    """Wrong only at the sizes for which `condition(batch, height, width)` holds."""
    return lambda x: x + tf.cast(condition(*tf.unstack(tf.shape(x))[:3]), tf.float32)


@pytest.mark.parametrize(
    "wrong",
    [
        where_size(lambda n, h, w: n > 1),
        where_size(lambda n, h, w: h % 2 > 0),
        where_size(lambda n, h, w: w % 2 > 0),
        where_size(lambda n, h, w: h - w),
        where_size(lambda n, h, w: w < 2),
        where_size(lambda n, h, w: h > 12),
        lambda x: tf.reverse(x, [0]),
    ],
    ids=["batch", "odd height", "odd width", "unequal", "one", "larger", "rows mixed up"],
)
def test_every_dynamic_axis_is_tried_at_other_sizes(graphs, wrong):
    result = graphopt.verify(*graphs(lambda x: x, wrong, shape=(None, None, None, 2)), inputs=IMAGE)
    assert result.comparisons[0].outputs[0].agrees
    assert "(at x [" in result.failures[0]
    assert "fix-shapes" in result.next_step


@pytest.mark.parametrize(
    ("strict", "lax"),
    [
        (lambda x: tf.reshape(x, [tf.shape(x)[0], 128]), lambda x: tf.reshape(x, [-1, 128])),
        (lambda x: tf.squeeze(x, 0), lambda x: x[0]),
    ],
    ids=["reshape", "squeeze"],
)
def test_a_size_that_the_original_rejects_must_be_rejected(graphs, strict, lax):
    first, second = graphs(strict, lax, shape=(None, None, None, 2))
    same = graphopt.verify(first, first, inputs=IMAGE)
    assert same.ok
    assert same.rejected_shapes
    (failure,) = graphopt.verify(first, second, inputs=IMAGE).failures
    assert "answers a call that the original rejects" in failure


def test_an_axis_that_takes_no_other_size_is_reported(graphs):
    (path,) = graphs(lambda x: tf.reshape(x, [tf.shape(x)[0], 6]), shape=(None, None))
    result = graphopt.verify(path, path, inputs={"x": weights(2, 6)})
    assert result.unchecked == ["other sizes of axis 1 of x, where the original has no answer"]
    assert {"x": (3, 6)} in [comparison.shapes for comparison in result.comparisons]


@given(st.sampled_from([1, 2, 16, 32]), st.sampled_from([32, 64, 224, 512]), st.booleans())
def test_each_axis_changes_whatever_sizes_the_model_demands(multiple, size, is_square):
    def accepts(shapes, _is_tiny):
        _, height, width = shapes["image"]
        fits = height % multiple == width % multiple == 0 and shapes["mask"] == shapes["image"]
        return fits and (height == width or not is_square)

    shapes = {"image": (1, size, size), "mask": (1, size, size)}
    free = [InputAxis(name, i, n) for name, shape in shapes.items() for i, n in enumerate(shape)]
    assert try_sizes(shapes, free, accepts) == []


def test_a_size_that_leaves_a_convolution_no_output_is_not_held_against_the_result(graphs):
    def convolve(padding):
        return lambda x: tf.nn.conv2d(x, weights(5, 5, 2, 3), 1, padding)

    cropped = lambda x: convolve("SAME")(x)[:, 2:-2, 2:-2]  # noqa: E731
    assert graphopt.verify(*graphs(convolve("VALID"), cropped, shape=(1, None, None, 2))).ok


def test_an_input_of_zeros_is_not_all_that_is_tried(graphs):
    assert not graphopt.verify(*graphs(tf.sin, tf.tanh), inputs={"x": np.zeros((1, 4))}).ok


def test_an_empty_input_is_not_all_that_is_tried(graphs):
    assert not graphopt.verify(*graphs(tf.sin, tf.tanh), inputs={"x": np.zeros((0, 4))}).ok


def test_a_pooling_in_a_function_counts_as_such_a_window(tmp_path):
    pool = lambda x: tf.tanh(tf.nn.max_pool2d(tf.tanh(x), 4, 4, "VALID"))  # noqa: E731
    program = graphopt.load(save_model(tmp_path / "m", pool, [1, None, None, 2])).program
    tensor = program.signatures["serving_default"].inputs["x"].tensor
    found = [has_empty_window(program, {tensor: (1, n, 9, 2)}, program.main) for n in (1, 3, 4)]
    assert found == [True, True, False]


@pytest.mark.parametrize(
    "placed",
    [
        tf.identity,
        lambda y: tf.concat([y, y * 0 - 1e7], 1),
        lambda y: {"y": y, "overflowing": tf.exp(100 * tf.abs(y) ** 0.1 - 100)},
    ],
    ids=["alone", "beside a mask", "beside an overflow"],
)
def test_large_magnitudes_are_tried(graphs, placed):
    result = graphopt.verify(
        *graphs(*(lambda x, f=f: placed(f(x)) for f in (tf.nn.relu, tf.nn.relu6)))
    )
    assert "with large magnitudes" in result.failures[0]


@pytest.mark.parametrize(("dtype", "shape"), [(tf.int32, ()), (tf.int64, (1,)), (tf.uint8, (2, 4))])
def test_large_integers_are_tried(graphs, dtype, shape):
    def count(limit):
        return lambda x: tf.math.log1p(tf.minimum(tf.cast(x, tf.float32), limit))

    result = graphopt.verify(*graphs(count(1e9), count(200), shape=shape, dtype=dtype))
    assert "with large magnitudes" in result.failures[0]


def test_an_integer_that_ends_a_loop_keeps_its_value(graphs):
    count = lambda n: tf.while_loop(lambda i: tf.not_equal(i, n), lambda i: [i + 1], [0])[0]  # noqa: E731
    result = graphopt.verify(*graphs(count, count, shape=(), dtype=tf.int32))
    assert ({c.probe for c in result.comparisons}, result.unchecked) == ({"", "other values"}, [])


@pytest.mark.parametrize("shape", [(None, 3), ()])
def test_negative_integers_are_tried(graphs, shape):
    floored, truncated = (lambda x: x // 2), (lambda x: tf.truncatediv(x, 2))
    result = graphopt.verify(*graphs(floored, truncated, shape=shape, dtype=tf.int32))
    assert "with negative integers" in result.failures[0]


@pytest.mark.parametrize("dtype", [tf.bool, tf.int32, tf.float32])
def test_masks_are_padded(tmp_path, dtype):
    def saved(name, weigh):
        def pool(ids, mask):
            return tf.reduce_sum(tf.gather(weights(9), ids) * weigh(tf.cast(mask, tf.float32)), 1)

        specs = tf.TensorSpec([1, 6], tf.int32), tf.TensorSpec([1, 6], dtype)
        return save_model(tmp_path / name, pool, *specs)

    inputs = {"ids": np.arange(1, 7)[None], "mask": np.ones((1, 6), dtype.as_numpy_dtype)}
    result = graphopt.verify(saved("a", tf.identity), saved("b", tf.ones_like), inputs=inputs)
    assert "with padded masks" in result.failures[0]


@pytest.mark.parametrize("inputs", [None, {"x": weights(2), "flip": True}])
def test_a_flag_is_tried_both_ways(tmp_path, inputs):
    def saved(name, choose):
        serve = lambda x, flip: tf.where(choose(flip), -x, x)  # noqa: E731
        return save_model(tmp_path / name, serve, [2], tf.TensorSpec([], tf.bool))

    stuck = saved("b", lambda _: inputs is not None)
    result = graphopt.verify(saved("a", tf.identity), stuck, inputs=inputs)
    assert "with the other value of a flag" in result.failures[0]


def test_a_flag_is_tried_at_another_size(tmp_path):
    def saved(name, other):
        serve = lambda x, flip: tf.where(flip, other(x), x)  # noqa: E731
        return save_model(tmp_path / name, serve, [None, 2], tf.TensorSpec([], tf.bool))

    assert not graphopt.verify(saved("a", tf.negative), saved("b", lambda x: -x[::-1])).ok


def test_a_flag_with_a_default_is_fed_too(tmp_path):
    def saved(name, choose):
        def build():
            flag = tf.compat.v1.placeholder_with_default(False, [], "negate")
            x = placeholder(2)
            tf.where(choose(flag), -x, x, "y")

        return save_graph(tmp_path / name, build)

    first = saved("a", tf.identity)
    assert graphopt.verify(first, first).ok
    assert not graphopt.verify(first, saved("b", lambda _: False)).ok


def table_in_graph(keys, _folder):
    return tf.lookup.KeyValueTensorInitializer(keys, tf.constant([1, 2, 3], tf.int64))


def table_in_asset(keys, folder):
    file = folder / f"{keys[0]}.txt"
    file.write_text("\n".join(keys))
    whole, number = tf.lookup.TextFileIndex.WHOLE_LINE, tf.lookup.TextFileIndex.LINE_NUMBER
    return tf.lookup.TextFileInitializer(str(file), tf.string, whole, tf.int64, number)


@pytest.mark.parametrize(
    ("initializer", "keys", "split"),
    [
        (table_in_graph, ["oak", "elm", "yew"], tf.identity),
        (table_in_graph, np.int64([5001, 7002, 9003]), tf.identity),
        (table_in_asset, ["oak", "elm", "yew"], tf.identity),
        (table_in_graph, ["oak", "elm", "yew"], lambda x: tf.strings.split(x).flat_values),
    ],
    ids=["words", "numbers", "asset", "sentences"],
)
def test_the_keys_of_the_models_tables_are_tried(tmp_path, initializer, keys, split):
    def saved(name, order):
        table = tf.lookup.StaticHashTable(initializer(order, tmp_path), -1)
        spec = tf.TensorSpec([1], tf.constant(keys).dtype)
        return save_model(tmp_path / name, lambda x: table.lookup(split(x)), spec, table=table)

    result = graphopt.verify(saved("a", keys), saved("b", keys[::-1]))
    assert "with words from the model's tables" in result.failures[0]


@pytest.fixture
def swapping(own_passes):
    """Registers a pass named `swap` with the given rule."""
    return lambda swap: graphopt.register_pass("swap")(lambda context: apply_rules(context, [swap]))


@pytest.mark.parametrize(
    ("op", "wrong"),
    [
        ("Relu", lambda rw, x: rw.op("Relu6", x)),
        ("Abs", lambda rw, x: rw.op("Maximum", x, rw.op("Neg", rw.op("Relu6", x)))),
        ("Square", lambda rw, x: rw.op("Mul", x, rw.transpose(rw.transpose(x, [1, 0]), [0, 1]))),
    ],
    ids=["large", "negative", "unequal"],
)
def test_a_region_is_tried_on_the_same_range(graphs, swapping, op, wrong):
    swapping(rule(Op(op, Any("x")))(wrong))
    apply = {"Relu": tf.nn.relu, "Abs": tf.abs, "Square": tf.square}[op]
    (path,) = graphs(lambda x: 1 + 1e-12 * apply(x), shape=(None, None))
    with pytest.raises(graphopt.VerificationError) as caught:
        graphopt.rewrite(path, "swap")
    assert [check.agrees for check in caught.value.verification.regions] == [False]


def test_a_region_is_not_tried_where_it_has_no_output(graphs):
    def convolve(x):
        return tf.nn.depthwise_conv2d(x, weights(3, 3, 2, 1), [1, 2, 2, 1], "VALID") * weights(2)

    (path,) = graphs(convolve, shape=(None, None, None, 2))
    regions = graphopt.rewrite(path, "fold-affine").verification.regions
    assert [check.difference.agrees for check in regions] == [True]


def test_the_report_says_what_was_checked_and_what_was_not(graphs, swapping, cli, tmp_path):
    swapping(rule(Op("Square", Any("x")), checked=False)(lambda rw, x: rw.op("Mul", x, x)))
    (path,) = graphs(lambda x: tf.square(tf.sin(tf.square(x))))
    out = cli("rewrite", path, "-p", "swap", "-o", tmp_path / "out").out
    assert "(session; oneDNN on and off)" in out
    assert "Also checked at x [3,4]." in out
    assert "Also checked with other values, large magnitudes." in out
    assert "2 rewritten site(s) had no region check." in out
