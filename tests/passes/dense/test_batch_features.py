import numpy as np
import pytest
import tensorflow as tf

import graphopt
from tests.support import op_counts, rewrite, run, save_model, weights

PASSES = ("simplify", "batch-features")
LENGTHS = (3, 7, 5, 4)


def saved(path, tower, spec, join=lambda parts: tf.concat(parts, -1)):
    """`tower(x, weight, index)` makes one feature. `weight(*shape)` is a variable of its own."""
    held = {}

    def serve(*features):
        def weight(index, *shape):
            if (key := f"{index}{shape}") not in held:
                held[key] = tf.Variable(weights(*shape, seed=index))
            return held[key]

        parts = [tower(x, lambda *s, i=i: weight(i, *s), i) for i, x in enumerate(features)]
        return join(parts)

    specs = [tf.TensorSpec(spec.shape, spec.dtype, f"x{i}") for i in range(len(LENGTHS))]
    serve(*[tf.zeros([1, *spec.shape[1:]], spec.dtype)] * len(specs))
    return save_model(path / "model", serve, *specs, held=held)


def dense(x, weight, _):
    hidden = tf.nn.relu(tf.nn.bias_add(x @ weight(2, 5), weight(5)))
    return tf.matmul(hidden * tf.sigmoid(hidden), weight(3, 5), transpose_b=True) + weight(1, 3)


NUMBERS = tf.TensorSpec([None, 2])
IDS = tf.TensorSpec([None, 1], tf.int64)


@pytest.mark.parametrize("join", [lambda p: tf.concat(p, -1), lambda p: tf.stack(p, 1), tf.add_n])
def test_dense_towers_become_one(tmp_path, join):
    counts = op_counts(rewrite(saved(tmp_path, dense, NUMBERS, join), *PASSES).model)
    assert (counts["BatchMatMulV2"], counts["MatMul"], counts["Relu"]) == (2, 0, 1)


def test_no_broadcast_gets_a_sixth_axis(tmp_path):
    spec = tf.TensorSpec([None, 2, 3, 2, 3])
    model = saved(tmp_path, lambda x, weight, _: tf.tanh(x * weight(2, 1, 2, 1)), spec)
    assert rewrite(model, *PASSES).passes[-1].applied == 0


def test_a_missing_value_stays_in_its_own_feature(tmp_path):
    model = saved(tmp_path, lambda x, weight, _: tf.tanh(x @ weight(2, 3)), NUMBERS)
    feeds = {f"x{i}": weights(2, 2, seed=i) for i in range(4)}
    feeds["x1"][0, 0] = np.nan
    want, got = (run(m, **feeds)["output_0"] for m in (model, rewrite(model, *PASSES).model))
    assert np.isnan(want).sum() == 3
    np.testing.assert_allclose(got, want, atol=1e-6)


@pytest.mark.parametrize("read", [lambda table: table, tf.convert_to_tensor])
def test_each_lookup_keeps_its_own_table_and_bounds(tmp_path, read):
    def lookup(x, weight, index):
        return tf.reshape(tf.gather(read(weight(LENGTHS[index], 2)), x), [-1, 2])

    model = saved(tmp_path, lookup, IDS)
    feeds = {f"x{i}": np.int64([[0], [length - 1]]) for i, length in enumerate(LENGTHS)}
    batched = rewrite(model, *PASSES, inputs=feeds).model
    assert (op_counts(batched)["GatherV2"], op_counts(batched)["ResourceGather"]) == (1, 0)
    for bad in ([[0], [LENGTHS[1]]], [[-1], [0]], [[0]]):
        for each in (model, batched):
            with pytest.raises(graphopt.InputError):
                run(each, **feeds | {"x1": np.int64(bad)})


def test_tables_of_another_width_run_apart(tmp_path):
    model = saved(tmp_path, lambda x, w, i: tf.gather(w(4, 2 + (i == 1)), x), IDS)
    feeds = {f"x{i}": np.int64([[i], [1]]) for i in range(4)}
    counts = op_counts(rewrite(model, *PASSES, inputs=feeds).model)
    assert (counts["GatherV2"], counts["ResourceGather"]) == (1, 1)


@pytest.mark.parametrize(
    ("tower", "join"),
    [
        (dense, lambda parts: tf.concat(parts, 0)),
        (lambda x, weight, i: x @ weight(2, 2 + i), lambda parts: tf.concat(parts, 1)),
        (lambda x, weight, _: tf.matmul(x, x, True) @ weight(2, 2) + tf.reduce_sum(x), tf.add_n),
    ],
    ids=["batches may differ", "unlike", "examples mix"],
)
def test_other_towers_stay(tmp_path, tower, join):
    result = graphopt.rewrite(saved(tmp_path, tower, NUMBERS, join), PASSES, verify=False)
    assert result.passes[-1].applied == 0
