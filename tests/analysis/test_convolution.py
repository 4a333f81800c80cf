import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from graphopt.analysis.convolution import ConvLayout
from graphopt.ir import Graph
from tests.support import weights


def layout(**attrs):
    return ConvLayout.of(Graph().add("Conv2D", "conv", attrs=attrs))


def pairs(most):
    return st.tuples(st.integers(1, most), st.integers(1, most))


@given(pairs(7), pairs(4), pairs(3), st.booleans())
def test_same_padding_is_tensorflows(size, window, steps, is_dilated):
    strides, dilations = [1, *steps, 1], [1] * 4
    if is_dilated:
        strides, dilations = dilations, strides
    x, kernel = weights(1, *size, 1), weights(*window, 1, 1)
    same = layout(strides=strides, dilations=dilations, padding="SAME")
    padded = np.pad(x, [(0, 0), *same.spatial_pads(window, x.shape), (0, 0)])
    np.testing.assert_allclose(
        tf.nn.conv2d(padded, kernel, strides, "VALID", dilations=dilations),
        tf.nn.conv2d(x, kernel, strides, "SAME", dilations=dilations),
        atol=1e-5,
    )


def test_only_a_strided_window_needs_the_size():
    same = layout(strides=[1, 1, 2, 1], padding="SAME")
    assert (same.pads(0, 4), same.pads(1, 1), same.pads(1, 3)) == ((1, 2), (0, 0), None)


def test_channels_first_is_read_and_written_by_height_and_width():
    listed = [0, 0, 0, 0, 1, 2, 3, 4]
    found = layout(
        strides=[1, 1, 2, 3], padding="EXPLICIT", explicit_paddings=listed, data_format="NCHW"
    )
    assert (found.strides, found.explicit, found.channels_last) == ((2, 3), ((1, 2), (3, 4)), False)
    assert found.padding_attrs((3, 3), None, list(found.explicit))["explicit_paddings"] == listed


def test_padding_gets_its_common_name_where_it_has_one():
    valid = layout(strides=[1, 2, 2, 1], padding="VALID")
    names = [
        valid.padding_attrs((3, 3), (1, 8, 8, 1), [pads, pads])["padding"]
        for pads in [(0, 0), (0, 1), (1, 1)]
    ]
    assert names == ["VALID", "SAME", "EXPLICIT"]
