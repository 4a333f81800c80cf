import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import decline_reasons, op_counts, placeholder, rewrite, run, save_graph, weights

WINOGRAD = "winograd:tile=4,min_channels=1"


def conv(x, window=(3, 3), strides=1, padding="SAME", filters=5, seed=0, **options):
    kernel = weights(*window, x.shape[-1], filters, seed=seed)
    return tf.nn.conv2d(x, kernel, strides, padding, **options)


def depthwise(x, window=(3, 3), stride=1, padding="SAME", multiplier=1, seed=0):
    kernel = weights(*window, x.shape[-1], multiplier, seed=seed)
    return tf.nn.depthwise_conv2d(x, kernel, [1, stride, stride, 1], padding)


def finished(x, seed=0):
    return tf.nn.relu(tf.nn.bias_add(x, weights(x.shape[-1], seed=seed)))


def rewritten(folder, name, build, shape=(None, 9, 10, 4)):
    return rewrite(
        save_graph(folder / "graph.pb", lambda: tf.identity(build(placeholder(*shape)), "y")), name
    )


def convolutions(result):
    return result.model.program.main.find("Conv2D", "DepthwiseConv2dNative")


@pytest.mark.parametrize(
    ("window", "strides", "padding"),
    [
        ((1, 1), 1, "SAME"),
        ((1, 1), [2, 3], "SAME"),
        ((1, 1), 2, [[0, 0], [1, 0], [0, 2], [0, 0]]),
        ((2, 4), [2, 4], "VALID"),
        ((2, 4), [2, 4], "SAME"),
        ((9, 10), 1, "VALID"),
        ((9, 1), 1, "VALID"),
    ],
)
def test_disjoint_windows_become_a_fusable_matmul(tmp_path, window, strides, padding):
    result = rewritten(
        tmp_path, "conv-to-matmul", lambda x: finished(conv(x, window, strides, padding))
    )
    (product,) = result.model.program.main.find("MatMul")
    assert [reader.op for reader in product.output().readers] == ["BiasAdd"]
    assert not convolutions(result)


def bottleneck(x):
    y = finished(conv(finished(conv(x, (1, 1)))))
    y = conv(y * tf.sigmoid(y), (1, 1), filters=4) * weights(4) + x
    return conv(y, (1, 1), 2) + conv(y, (1, 1), 2, "VALID", seed=1)


@pytest.mark.parametrize(
    ("name", "build", "left"),
    [
        ("conv-to-matmul", lambda x: conv(conv(x, (2, 3), [2, 3], "VALID"), (1, 1), 2), 0),
        ("unroll-depthwise", lambda x: depthwise(depthwise(x), (2, 3), 2, "VALID"), 0),
        (WINOGRAD, lambda x: conv(conv(x), padding="VALID"), 0),
        ("hoist-strides", bottleneck, 5),
    ],
)
def test_dynamic_sizes_stay_dynamic(tmp_path, name, build, left):
    result = rewritten(tmp_path, name, build, (None, None, None, 4))
    assert result.passes[0].applied
    assert len(convolutions(result)) == left
    for shape in [(1, 7, 12, 4), (3, 16, 9, 4)]:
        before = run(tmp_path / "graph.pb", x=weights(*shape))["y"]
        after = run(result.model, x=weights(*shape))["y"]
        np.testing.assert_allclose(after, before, atol=1e-5 * np.abs(before).max())


@settings(max_examples=10)
@given(st.integers(1, 5), st.integers(1, 5), st.integers(1, 3), st.sampled_from(["SAME", "VALID"]))
def test_any_depthwise_window_unrolls(tmp_path_factory, height, width, stride, padding):
    def build(x):
        return finished(depthwise(x, (height, width), stride, padding))

    result = rewritten(tmp_path_factory.mktemp("graph"), "unroll-depthwise", build)
    assert op_counts(result.model)["Mul"] == height * width


@settings(max_examples=10)
@given(st.integers(3, 11), st.integers(3, 11), st.sampled_from("24"), st.integers(0, 2))
def test_winograd_fits_any_image(tmp_path_factory, height, width, tile, pad):
    def build(x):
        return finished(conv(x, padding=[[0, 0], [pad, 1], [0, pad], [0, 0]]))

    name, folder = f"winograd:tile={tile},min_channels=1", tmp_path_factory.mktemp("graph")
    assert not convolutions(rewritten(folder, name, build, (None, height, width, 4)))


@pytest.mark.parametrize(
    ("name", "joins"), [("unroll-depthwise", 1), ("unroll-depthwise:store=false", 0)]
)
def test_a_sum_with_several_readers_is_stored(tmp_path, name, joins):
    def build(x):
        y = finished(depthwise(x))
        return y * tf.math.erf(y)

    assert op_counts(rewritten(tmp_path, name, build, (None, 5, 5, 20)).model)["ConcatV2"] == joins


@pytest.mark.parametrize(("max_pixels", "left"), [(12, 0), (11, 1)])
def test_overlapping_windows_are_copied_out_for_a_small_output(tmp_path, max_pixels, left):
    name = f"conv-to-matmul:max_pixels={max_pixels}"
    result = rewritten(tmp_path, name, lambda x: finished(conv(x, (2, 3), 3, filters=16)))
    assert len(convolutions(result)) == left


@pytest.mark.parametrize(("max_pixels", "left"), [(64, 0), (2, 1)])
def test_only_small_leaves_a_large_pointwise_convolution(tmp_path, max_pixels, left):
    name = f"conv-to-matmul:only_small=true,max_pixels={max_pixels}"
    result = rewritten(tmp_path, name, lambda x: finished(conv(x, (1, 1), 3, filters=16)))
    assert len(convolutions(result)) == left


def test_a_stride_moves_up_to_the_first_wide_convolution(tmp_path):
    result = rewritten(tmp_path, "hoist-strides", bottleneck)
    strided = [node for node in convolutions(result) if node.attr("strides") != [1] * 4]
    assert [node.inputs[1].node.attr("value").shape[:2] for node in strided] == [(3, 3)]


def test_a_stride_stays_when_another_reader_needs_every_pixel(tmp_path):
    def build(x):
        y = finished(conv(x))
        return conv(y, (1, 1), 2) + conv(y, (3, 3), 2)

    assert rewritten(tmp_path, "hoist-strides", build).passes[0].applied == 0


def fan(pieces, layer=conv):
    return tf.concat([finished(layer(x, seed=i), i) for i, x in enumerate(pieces)], -1)


@pytest.mark.parametrize(
    ("build", "op"),
    [
        (lambda x: fan(tf.split(x, [2, 2], -1), depthwise), "DepthwiseConv2dNative"),
        (lambda x: fan(tf.split(x, 4, 3)), "DepthwiseConv2dNative"),
        (lambda x: fan([x, x], lambda x, seed: conv(x, filters=2 + seed)), "Conv2D"),
    ],
)
def test_a_fan_becomes_one_convolution(tmp_path, build, op):
    assert [node.op for node in convolutions(rewritten(tmp_path, "merge-convs", build))] == [op]


def dilated_fan(x, rates):
    parts = [
        tf.compat.v1.nn.convolution(piece, weights(3, 3, 1, 2, seed=seed), "SAME", None, [rate] * 2)
        for seed, (piece, rate) in enumerate(zip(tf.split(x, 4, 3), rates, strict=True))
    ]
    return tf.concat([finished(part, seed) for seed, part in enumerate(parts)], 3)


def test_a_dilated_fan_becomes_one_depthwise_convolution(tmp_path):
    result = rewritten(tmp_path, "merge-convs", lambda x: dilated_fan(x, [2] * 4))
    assert [node.op for node in convolutions(result)] == ["DepthwiseConv2dNative"]
    unlike = rewritten(tmp_path, "merge-convs", lambda x: dilated_fan(x, [2, 2, 3, 2]))
    assert decline_reasons(unlike) == {"the dilations may differ"}


@pytest.mark.parametrize(
    "build", [lambda x: fan(tf.split(x, 2, 3)), lambda x: fan([x[..., :2], x[:, :, :, 2:]])]
)
def test_only_the_inference_pass_writes_a_grouped_convolution(tmp_path, build):
    (reason,) = decline_reasons(rewritten(tmp_path, "merge-convs", build))
    assert "no gradient" in reason
    assert len(convolutions(rewritten(tmp_path, "merge-groups", build))) == 1


@pytest.mark.parametrize(
    "pieces",
    [
        lambda x: tf.split(x, 2, 3)[::-1],
        lambda x: tf.split(x, 2, 2),
        lambda x: [x[..., :2], x[..., 1:3]],
        lambda x: [x[:, 1:, :, :2], x[:, 1:, :, 2:]],
    ],
)
def test_pieces_that_are_not_the_channels_in_order_stay_apart(tmp_path, pieces):
    assert len(convolutions(rewritten(tmp_path, "merge-groups", lambda x: fan(pieces(x))))) == 2


@pytest.mark.parametrize(
    ("name", "build", "reason"),
    [
        ("conv-to-matmul", lambda x: tf.nn.conv2d(x, weights(1, 1, 2, 4), 1, "SAME"), "grouped"),
        ("unroll-depthwise", lambda x: depthwise(x, multiplier=2), "several filters"),
        ("unroll-depthwise:max_taps=8", depthwise, "max_taps"),
        (WINOGRAD, lambda x: conv(x, strides=2), "strided"),
        ("winograd", conv, "min_channels"),
        ("winograd:min_channels=1", conv, "too few tiles"),
        (
            WINOGRAD,
            lambda x: tf.nn.conv2d(x, placeholder(3, 3, 4, 2, name="k"), 1, "SAME"),
            "fixed",
        ),
        ("merge-convs", lambda x: fan(tf.split(x, [1, 3], 3)), "differ"),
    ],
)
def test_a_declined_convolution_says_why(tmp_path, name, build, reason):
    result = rewritten(tmp_path, name, build)
    assert result.passes[0].applied == 0
    assert any(reason in text for text in decline_reasons(result))
