"""merge-products, weight-layout and tied-embedding."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import op_counts, save_model, served_nodes, weights


def layer(x, width, seed, bias=True, transposed=False):
    kernel = weights(*((width, 8) if transposed else (8, width)), seed=seed)
    product = tf.matmul(x, kernel, transpose_b=transposed)
    return tf.nn.bias_add(product, weights(width, seed=seed)) if bias else product


@pytest.mark.parametrize(("all_biased", "adds"), [(True, 1), (False, 2)])
def test_siblings_become_one_product(graph_of, rewritten, all_biased, adds):
    def build(x):
        parts = [layer(x, 3, 1), layer(x, 8, 2, transposed=True), layer(x, 5, 3, all_biased)]
        return tf.concat(parts, 1)

    counts = op_counts(rewritten(graph_of(build, [None, 8]), "merge-products", x=(3, 8)).model)
    assert (counts["MatMul"], counts["BiasAdd"], counts["SplitV"]) == (1, adds, 1)


def test_a_raw_export_with_variables_merges(tmp_path, rewritten):
    kernels = [tf.Variable(weights(8, 4, seed=seed)) for seed in range(2)]

    def scores(x):
        query, key = (tf.tensordot(x, kernel, 1) for kernel in kernels)
        return tf.matmul(query, key, transpose_b=True)

    path = save_model(tmp_path / "model", scores, [None, None, 8], kernels=kernels)
    assert op_counts(rewritten(path, "merge-products", x=(2, 3, 8)).model)["MatMul"] == 1


def test_weights_that_the_caller_feeds_stay(graph_of, untouched):
    path = graph_of(lambda x, w: layer(x, 8, 0, bias=False) + x @ w, [None, 8], [8, 8])
    assert untouched(path, "merge-products") == set()
    assert untouched(graph_of(tf.matmul, [None, 8], [8, 8]), "weight-layout:min_size=1") == set()


@pytest.mark.parametrize(
    ("layout", "flags", "transposes"),
    [("left", [True, True], 2), ("transposed", [True, True], 0)],
)
def test_layouts(graph_of, rewritten, layout, flags, transposes):
    path = graph_of(lambda x: layer(layer(x, 8, 1), 8, 2, False, transposed=True), [None, 8])
    model = rewritten(path, f"weight-layout:layout={layout},min_size=1", x=(3, 8)).model
    assert [n.attr("transpose_b") for n in served_nodes(model) if n.op == "MatMul"] == flags
    assert op_counts(model)["Transpose"] == transposes


def test_a_small_matrix_keeps_its_layout(graph_of, untouched):
    path = graph_of(lambda x: layer(x, 8, 0), [None, 8])
    assert untouched(path, "weight-layout") == {"the matrix is smaller than min_size"}


def language_model(path, writes=False):
    table, positions = tf.Variable(weights(10, 8)), tf.Variable(weights(10, 8, seed=1))

    def logits(ids):
        if writes:
            table.assign_add(tf.ones_like(table))
        hidden = tf.gather(table, ids) + tf.gather(positions, ids)
        return tf.matmul(hidden, table, transpose_b=True)

    return save_model(path, logits, tf.TensorSpec([None], tf.int32), tables=[table, positions])


def test_only_the_tied_table_is_read_plainly(tmp_path, rewritten):
    result = rewritten(language_model(tmp_path / "m"), "tied-embedding", ids=np.int32([7, 0, 3]))
    counts = op_counts(result.model)
    assert (counts["ResourceGather"], counts["GatherV2"]) == (1, 1)


def test_no_other_shape_can_make_the_timed_one_copy_the_table(tmp_path, rewritten):
    passes = "branch-on-shape:ids=3", "tied-embedding:timed_only=true"
    result = rewritten(language_model(tmp_path / "m"), *passes, ids=np.int32([7, 0, 3]))
    counts = op_counts(result.model)
    assert (counts["ResourceGather"], counts["GatherV2"]) == (2, 2)


def test_a_table_that_is_written_keeps_its_lookup(tmp_path, untouched):
    path = language_model(tmp_path / "m", writes=True)
    assert untouched(path, "tied-embedding") == {"the model may write the table"}
