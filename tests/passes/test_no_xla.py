import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2
from tensorflow.tsl.profiler.protobuf import xplane_pb2

import graphopt
from tests.support import (
    decline_reasons,
    op_counts,
    rewrite,
    run,
    save_model,
    weights,
)


def lowered(tmp_path, function, *specs):
    """Verification compares the result with what XLA computes."""
    model = save_model(tmp_path / "m", tf.function(function, jit_compile=True), *specs)
    result = rewrite(model, "no-xla")
    assert "xla" not in " ".join(op_counts(result.model)).lower()
    assert "_Xla" not in result.model.to_text()
    return result


@pytest.fixture(scope="module")
def slices(tmp_path_factory):
    def serve(x, starts):
        def step(index, x):
            return index + 1, xla.dynamic_update_slice(
                x, -xla.dynamic_slice(x, starts, [2, 3]), starts
            )

        return tf.while_loop(lambda i, _: i < 1, step, (0, x))[1]

    folder = tmp_path_factory.mktemp("slices")
    result = lowered(folder, serve, [4, 5], tf.TensorSpec([2], tf.int64))
    return [tf.saved_model.load(str(path)) for path in (folder / "m", result.save(folder / "n"))]


@given(
    st.lists(st.integers(-3, 8) | st.sampled_from([-(2**31), 2**31 - 1]), min_size=2, max_size=2)
)
def test_starts_clamp_as_before(slices, starts):
    before, after = (model.serve(weights(4, 5), tf.constant(starts, tf.int64)) for model in slices)
    np.testing.assert_array_equal(after, before)


def test_the_profiler_sees_no_compilation(tmp_path):
    def compiles(path):
        loaded, logs = tf.saved_model.load(str(path)), path.with_suffix(".logs")
        with tf.profiler.experimental.Profile(str(logs)):
            loaded.serve(weights(4))
        space = xplane_pb2.XSpace.FromString(next(logs.rglob("*.xplane.pb")).read_bytes())
        return any("HLO" in e.name for plane in space.planes for e in plane.event_metadata.values())

    result = lowered(tmp_path, lambda x: xla.dynamic_slice(tf.sin(x), [9], [2]), [4])
    assert (compiles(tmp_path / "m"), compiles(result.save(tmp_path / "n"))) == (True, False)


def test_products_pads_and_annotations(tmp_path):
    def serve(x):
        numbers = xla_data_pb2.DotDimensionNumbers(
            lhs_batch_dimensions=[1],
            rhs_batch_dimensions=[2],
            lhs_contracting_dimensions=[2],
            rhs_contracting_dimensions=[0],
        )
        x = xla.dot_general(xla.sharding(x), weights(4, 5, 3), numbers, use_v2=True)
        return xla.pad(x, 1.5, [1, 0, -2], [0, 2, 1], [0, 1, 2])

    lowered(tmp_path, serve, [None, 3, 4])


@pytest.mark.parametrize("spatial", [1, 2])
def test_grouped_dilated_convolution_with_channels_first(spatial, tmp_path):
    axes = list(range(2, 2 + spatial))
    numbers = xla_data_pb2.ConvolutionDimensionNumbers(
        input_feature_dimension=1,
        input_spatial_dimensions=axes,
        kernel_input_feature_dimension=1,
        kernel_spatial_dimensions=axes,
        output_feature_dimension=1,
        output_spatial_dimensions=axes,
    )
    strides, pads, x_gaps, gaps = (v[:spatial] for v in ([2, 1], [[1, 2], [-1, 0]], [1, 2], [2, 1]))

    def serve(x):
        kernel = weights(6, 2, *[3, 2][:spatial])
        return xla.conv(x, kernel, strides, pads, x_gaps, gaps, numbers, feature_group_count=2)

    assert op_counts(lowered(tmp_path, serve, [2, 4, *[7, 6][:spatial]]).model)["Conv2D"] == 2


def test_gathers_clamp_and_order_their_axes(tmp_path):
    def serve(x):
        rows = xla_data_pb2.GatherDimensionNumbers(
            offset_dims=[1, 2], collapsed_slice_dims=[0], start_index_map=[0], index_vector_dim=1
        )
        windows = xla_data_pb2.GatherDimensionNumbers(
            offset_dims=[0, 2], collapsed_slice_dims=[1], start_index_map=[2, 1], index_vector_dim=0
        )
        return (
            xla.gather(x, [3, -1, 9], rows, [1, 5, 6]),
            xla.gather(x, [[0, 5, 2], [7, 1, -2]], windows, [3, 1, 2]),
        )

    lowered(tmp_path, serve, [4, 5, 6])


def reducer(function):
    return tf.function(lambda a, b: function(a, b)).get_concrete_function(*[tf.TensorSpec([])] * 2)


def test_windows(tmp_path):
    def serve(x):
        pads = [[0, 0], [1, 1], [0, 1], [0, 0]]
        return [
            xla.reduce_window(x, initial, reducer(op), window, [1, 2, 1, 1], padding=pads)
            for op, initial, window in [
                (tf.maximum, -np.inf, [1, 3, 2, 1]),
                (tf.maximum, -np.inf, [1, 1, 2, 1]),
                (tf.add, 0.0, [1, 3, 2, 1]),
                (tf.minimum, np.inf, [1, 2, 1, 3]),
            ]
        ]

    assert op_counts(lowered(tmp_path, serve, [2, 5, 5, 4]).model)["MaxPool"] == 1


def test_an_odd_reduction_stays_compiled(tmp_path):
    odd = tf.function(
        lambda x: xla.reduce_window(x, 0.0, reducer(lambda a, b: a + 2 * b), [2]), jit_compile=True
    )
    result = rewrite(save_model(tmp_path / "m", lambda x: odd(x), [4]), "no-xla")
    assert "the compiled function holds an op that is not lowered" in decline_reasons(result)
    assert any("not a plain sum" in reason for reason in decline_reasons(result))


def test_what_ran_only_under_xla_still_runs(tmp_path):
    def serve(x):
        x = tf.nn.conv2d(x, weights(3, 3, 2, 6), 1, "SAME", data_format="NCHW")
        x = tf.nn.relu(tf.nn.bias_add(x, weights(6), "NCHW"))
        return tf.nn.max_pool2d(x, 2, 2, "VALID", data_format="NCHW")

    result = lowered(tmp_path, serve, [None, 4, 6, 6])
    assert op_counts(result.model)["Transpose"] == 2
    assert run(result.model, x=weights(2, 4, 6, 6))["output_0"].shape == (2, 6, 3, 3)


def test_the_mark_that_hides_a_cluster_from_grappler_goes_too(tmp_path):
    def norm(x):
        mean = tf.reduce_mean(x, 1, keepdims=True)
        variance = tf.reduce_mean(tf.math.squared_difference(x, mean), 1, keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance + 0.1) * weights(4)

    def marked(model):
        functions = model.program.functions.values()
        return [f.name for f in functions if "_tf_data_function" in f.header.attr]

    path = save_model(tmp_path / "m", norm, [2, 4])
    compiled = graphopt.rewrite(path, "jit-cluster:whole=true", verify=False).model
    assert marked(compiled)
    assert not marked(graphopt.rewrite(compiled, "no-xla", verify=False).model)
