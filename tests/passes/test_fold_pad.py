import pytest
import tensorflow as tf

from tests.support import decline_reasons, op_counts, placeholder, rewrite, save_graph, weights


def spatial(top, bottom, left, right):
    return [[0, 0], [top, bottom], [left, right], [0, 0]]


def conv(x, stride=2, padding="VALID"):
    return tf.nn.conv2d(x, weights(3, 3, x.shape[-1], 5), stride, padding)


def depthwise(x):
    return tf.nn.depthwise_conv2d(x, weights(3, 3, 4, 2), [1, 2, 2, 1], "VALID")


def pool(x):
    return tf.nn.max_pool2d(x, 3, 2, "VALID")


def folded(tmp_path, build, size=8, name="fold-pad:pooling=true"):
    return rewrite(
        save_graph(tmp_path / "g.pb", lambda: build(placeholder(None, size, size, 4))), name
    )


@pytest.mark.parametrize(
    ("build", "size", "padding"),
    [
        (lambda x: conv(tf.pad(x, spatial(0, 1, 0, 1))), 8, "SAME"),
        (lambda x: conv(tf.pad(x, spatial(0, 1, 0, 1))), 9, "EXPLICIT"),
        (lambda x: conv(tf.pad(x, spatial(1, 1, 1, 1)), 1), None, "SAME"),
        (lambda x: conv(tf.pad(x, spatial(4, 0, 1, 2)), 1, "SAME"), 8, "EXPLICIT"),
        (lambda x: depthwise(tf.pad(x, spatial(0, 1, 0, 1))), 8, "SAME"),
        (lambda x: pool(tf.pad(tf.nn.relu(x), spatial(1, 1, 1, 1))), 8, "EXPLICIT"),
    ],
)
def test_the_reader_pads_for_itself(tmp_path, build, size, padding):
    model = folded(tmp_path, build, size).model
    (node,) = model.program.main.find("Conv2D", "DepthwiseConv2dNative", "MaxPool")
    assert (op_counts(model)["Pad"], node.attr("padding")) == (0, padding)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda x: pool(tf.pad(x, spatial(1, 1, 1, 1))), "may be the largest"),
        (lambda x: pool(tf.pad(tf.nn.relu(x), spatial(3, 0, 0, 0))), "nothing but padding"),
        (lambda x: conv(tf.pad(x, spatial(1, 1, 1, 1), constant_values=2)), "other than zero"),
        (lambda x: conv(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 2]]), 1, "SAME"), "or the channels"),
        (lambda x: conv(tf.pad(x, spatial(1, 1, 1, 1))), "not SAME"),
    ],
)
def test_what_cannot_fold_says_why(tmp_path, build, reason):
    result = folded(tmp_path, build, name="fold-pad:explicit=false,pooling=true")
    assert any(reason in text for text in decline_reasons(result))
    assert result.passes[0].applied == 0


@pytest.mark.parametrize(
    ("reader", "reason"),
    [
        (depthwise, "oneDNN cannot run"),
        (lambda x: tf.nn.conv2d(x, weights(3, 3, 2, 6), 1, "VALID"), "no gradient kernel"),
        (lambda x: tf.nn.conv2d(x, weights(3, 3, 4, 6), 1, "VALID", dilations=2), "no gradient"),
    ],
)
def test_explicit_padding_goes_only_to_kernels_that_always_take_it(tmp_path, reader, reason):
    result = folded(tmp_path, lambda x: reader(tf.pad(x, spatial(1, 2, 0, 1))))
    assert any(reason in text for text in decline_reasons(result))
    assert op_counts(result.model)["Pad"] == 1
