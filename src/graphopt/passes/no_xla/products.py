"""XLA's matrix products and convolutions."""

from string import ascii_lowercase

from graphopt.ir import Node, Value, types
from graphopt.passes.no_xla.indexing import integers
from graphopt.passes.no_xla.windows import padded, spread
from graphopt.rewriting import Any, Op, Rewriter, rule
from graphopt.rewriting.building import transposed
from graphopt.tfapi.xla_protos import dimension_numbers


@rule(Op("XlaEinsum", Any("left"), Any("right"), name="node"))
def lower_einsum(rw: Rewriter, node: Node, left: Value, right: Value) -> Value:
    return rw.op("Einsum", [left, right], equation=node.attr("equation"))


@rule(Op(["XlaDot", "XlaDotV2"], Any("left"), Any("right"), name="node"))
def lower_dot(rw: Rewriter, node: Node, left: Value, right: Value) -> Value:
    numbers = dimension_numbers("Dot", node.attrs["dimension_numbers"].s)
    dtype = node.output().dtype or ""
    rw.require(dtype in types.FLOATS | types.INDEX_TYPES, f"there is no Einsum kernel for {dtype}")
    rank = rw.rank(left)
    first, second = ascii_lowercase[:rank], list(ascii_lowercase[rank : rank + rw.rank(right)])
    for mine, theirs in zip(
        [*numbers.lhs_batch_dimensions, *numbers.lhs_contracting_dimensions],
        [*numbers.rhs_batch_dimensions, *numbers.rhs_contracting_dimensions],
        strict=True,
    ):
        second[theirs] = first[mine]
    result = [first[axis] for axis in numbers.lhs_batch_dimensions]
    result += [letter for letter in [*first, *second] if (letter in first) != (letter in second)]
    equation = f"{first},{''.join(second)}->{''.join(result)}"
    return rw.op("Einsum", [rw.cast(left, dtype), rw.cast(right, dtype)], equation=equation)


@rule(Op(["XlaConv", "XlaConvV2"], Any("x"), Any("kernel"), name="node"))
def lower_convolution(rw: Rewriter, node: Node, x: Value, kernel: Value) -> Value:
    numbers = dimension_numbers("Convolution", node.attrs["dimension_numbers"].s)
    strides, pads, x_gaps, kernel_gaps = (integers(rw, value) for value in node.inputs[2:6])
    dtype, spatial = node.output().dtype or "", len(strides)
    rw.require(node.attr("batch_group_count", 1) == 1, "the convolution groups its batch")
    rw.require(1 <= spatial <= 3, f"there is no convolution over {spatial} axes")
    rw.require(dtype in types.FLOATS, f"there is no convolution kernel for {dtype}")
    x_axes = [
        numbers.input_batch_dimension,
        *numbers.input_spatial_dimensions,
        numbers.input_feature_dimension,
    ]
    kernel_axes = [
        *numbers.kernel_spatial_dimensions,
        numbers.kernel_input_feature_dimension,
        numbers.kernel_output_feature_dimension,
    ]
    result_axes = [
        numbers.output_batch_dimension,
        *numbers.output_spatial_dimensions,
        numbers.output_feature_dimension,
    ]
    zero = rw.const(0, dtype)
    x = spread(rw, transposed(rw, rw.cast(x, dtype), x_axes), [1, *x_gaps, 1], zero)
    x = padded(rw, x, [0, *pads[::2], 0], [0, *pads[1::2], 0], zero)
    # The CPU kernels have no gradient for `dilations`, so the kernel holds the gaps itself.
    kernel = transposed(rw, rw.cast(kernel, dtype), kernel_axes)
    kernel = spread(rw, kernel, [*kernel_gaps, 1, 1], zero)
    if spatial == 1:
        x, kernel = rw.op("ExpandDims", x, 1), rw.op("ExpandDims", kernel, 0)
        strides = [1, *strides]
    op = "Conv3D" if spatial == 3 else "Conv2D"
    result = rw.op(op, x, kernel, strides=[1, *strides, 1], padding="VALID")
    if spatial == 1:
        result = rw.op("Squeeze", result, squeeze_dims=[1])
    return transposed(rw, result, [result_axes.index(axis) for axis in range(spatial + 2)])


RULES = [lower_einsum, lower_dot, lower_convolution]
