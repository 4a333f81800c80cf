import pytest
import tensorflow as tf

from tests.support import op_counts, served_nodes, weights


def dense(x, width, seed=0):
    product = tf.tensordot(x, weights(x.shape[-1], width, seed=seed), 1)
    return tf.nn.bias_add(product, weights(width, seed=seed))


def sources(model, op):
    return [node.inputs[0].node.op for node in served_nodes(model) if node.op == op]


def test_an_mlp_stays_flat_from_end_to_end(graph_of, rewritten):
    path = graph_of(lambda x: x + dense(tf.nn.gelu(dense(x, 12)), 8), [None, None, 8])
    model = rewritten(path, "flatten-dense", x=(2, 3, 8)).model
    assert sources(model, "BiasAdd") == ["MatMul", "MatMul"]
    assert sorted(sources(model, "MatMul")) == ["Mul", "Reshape"]
    assert sources(model, "Identity") == ["Reshape"]


def test_a_gate_between_two_layers_moves_once_and_the_same_way_each_time(graph_of, rewritten):
    def build(x):
        gate = tf.nn.relu6(tf.nn.bias_add(x @ weights(4, 16), weights(16)))
        return x + dense(gate * tf.tensordot(x, weights(4, 16, seed=1), 1), 4)

    path = graph_of(build, [None, None, None, 4])
    results = [rewritten(path, "flatten-dense", x=(2, 3, 5, 4)) for _ in range(4)]
    first, *others = (result.passes[0].applied_sites for result in results)
    assert others == [first] * 3
    assert [s.node for s in first if s.detail == "reshape last" and "mul" in s.node] == ["mul"]
    assert sources(results[0].model, "Mul") == ["Relu6"]


@pytest.mark.parametrize("other", [(1, 3, 8), (2, 1, 8), (2, 3, 1)])
def test_an_operand_that_may_broadcast_meets_the_tokens(graph_of, rewritten, other):
    path = graph_of(lambda x, y: dense(x, 8) * y, [None, None, 8], [None, None, other[-1]])
    model = rewritten(path, "flatten-dense", x=(2, 3, 8), x1=other).model
    assert sources(model, "Mul") == ["Reshape"]


def test_a_bias_for_each_head_or_position_is_not_a_bias_for_each_column(graph_of, rewritten):
    def build(x):
        heads = tf.reshape(tf.tensordot(x, weights(8, 6), 1), [-1, 3, 2, 3])
        return tf.nn.bias_add(heads, weights(3)) + weights(3, 2, 1)

    model = rewritten(graph_of(build, [None, 3, 8]), "flatten-dense", x=(2, 3, 8)).model
    assert sources(model, "BiasAdd") == ["Reshape"]


@pytest.mark.parametrize(
    ("equation", "shape", "kernel", "bias"),
    [
        ("abc,cde->abde", (2, 3, 8), (8, 2, 4), (2, 4)),
        ("abcd,cde->abe", (2, 3, 4, 4), (4, 4, 5), (5,)),
        ("...c,dc->...d", (2, 3, 8), (8, 8), (1, 8)),
    ],
)
def test_einsum_layers(graph_of, rewritten, equation, shape, kernel, bias):
    path = graph_of(
        lambda x: tf.einsum(equation, x, weights(*kernel)) + weights(*bias),
        [None, None, *shape[2:]],
    )
    model = rewritten(path, "flatten-dense", x=shape).model
    assert op_counts(model)["Einsum"] == 0
    assert sources(model, "BiasAdd") == ["MatMul"]


@pytest.mark.parametrize("equation", ["abcd,dce->abe", "abcd,cde->bae", "abcd,bde->ace"])
def test_an_einsum_that_permutes_is_declined(graph_of, untouched, equation):
    path = graph_of(lambda x: tf.einsum(equation, x, weights(4, 4, 4)), [None, 4, 4, 4])
    assert untouched(path, "flatten-dense") == {
        "the equation needs more than reshapes to become a matrix product"
    }


def test_a_listed_matrix_is_no_longer_copied(graph_of, rewritten):
    path = graph_of(lambda x, w: tf.matmul(x, [w], transpose_b=True), [None, 3, 8], [8, 8])
    counts = op_counts(rewritten(path, "flatten-dense", x=(2, 3, 8), x1=(8, 8)).model)
    assert (counts["Pack"], counts["BatchMatMulV2"], counts["MatMul"]) == (0, 0, 1)


def test_batched_products_that_are_no_dense_layer(graph_of, untouched):
    rows = graph_of(lambda x: tf.matmul(x, weights(8, 8), adjoint_a=True), [None, 8, 8])
    assert untouched(rows, "flatten-dense") == {"the rows of the input are transposed"}
    more = graph_of(lambda x: x @ weights(1, 8, 8), [None, 8])
    assert untouched(more, "flatten-dense") == {"the weights have more axes than the input"}
    assert untouched(graph_of(lambda x: x @ weights(2, 8, 8), [2, 3, 8]), "flatten-dense") == set()


def test_only_a_swap_of_the_last_axes_becomes_a_flag(graph_of, rewritten):
    def build(x):
        swapped, rotated = tf.transpose(x, [0, 2, 1]), tf.transpose(x * x, [1, 2, 0])
        return tf.matmul(swapped, rotated, adjoint_a=True)

    model = rewritten(graph_of(build, [4, 4, 4]), "flatten-dense", x=(4, 4, 4)).model
    assert sources(model, "Transpose") == ["Mul"]
