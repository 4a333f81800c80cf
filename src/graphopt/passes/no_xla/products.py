"""XLA's matrix products and convolutions."""

from collections.abc import Sequence
from string import ascii_lowercase
from typing import NamedTuple

from graphopt.ir import Node, Value, types
from graphopt.passes.no_xla.indexing import integers
from graphopt.passes.no_xla.windows import Sliding, padded, spread
from graphopt.rewriting import Any, Op, Rewriter, rule
from graphopt.rewriting.building import transposed
from graphopt.tfapi.lazy import Proto
from graphopt.tfapi.xla_protos import dimension_numbers


class Operand(NamedTuple):
    """The roles of the axes of one side of a product."""

    rank: int
    batch: Sequence[int]
    summed: Sequence[int]

    @property
    def free(self) -> list[int]:
        return [axis for axis in range(self.rank) if axis not in (*self.batch, *self.summed)]


@rule(Op("XlaEinsum", Any("left"), Any("right"), name="node"))
def lower_einsum(rw: Rewriter, node: Node, left: Value, right: Value) -> Value:
    return rw.op("Einsum", [left, right], equation=node.attr("equation"))


@rule(Op(["XlaDot", "XlaDotV2"], Any("left"), Any("right"), name="node"))
def lower_dot(rw: Rewriter, node: Node, left: Value, right: Value) -> Value:
    numbers = dimension_numbers("Dot", node.attrs["dimension_numbers"].s)
    dtype = node.output().dtype or ""
    rw.require(dtype in types.FLOATS | types.INDEX_TYPES, f"there is no Einsum kernel for {dtype}")
    first = Operand(rw.rank(left), numbers.lhs_batch_dimensions, numbers.lhs_contracting_dimensions)
    second = Operand(
        rw.rank(right), numbers.rhs_batch_dimensions, numbers.rhs_contracting_dimensions
    )
    equation = "{},{}->{}".format(*subscripts(first, second))
    return rw.op("Einsum", [rw.cast(left, dtype), rw.cast(right, dtype)], equation=equation)


def subscripts(left: Operand, right: Operand) -> tuple[str, str, str]:
    """Einsum's letters for the two sides and the result."""
    first, second = ascii_lowercase[: left.rank], list(ascii_lowercase[left.rank :][: right.rank])
    for mine, theirs in zip(
        [*left.batch, *left.summed], [*right.batch, *right.summed], strict=True
    ):
        second[theirs] = first[mine]
    result = [first[axis] for axis in (*left.batch, *left.free)] + [second[a] for a in right.free]
    return first, "".join(second), "".join(result)


@rule(Op(["XlaConv", "XlaConvV2"], Any("x"), Any("kernel"), name="node"))
def lower_convolution(rw: Rewriter, node: Node, x: Value, kernel: Value) -> Value:
    numbers = dimension_numbers("Convolution", node.attrs["dimension_numbers"].s)
    strides, pads, x_gaps, kernel_gaps = (integers(rw, value) for value in node.inputs[2:6])
    dtype, spatial = node.output().dtype or "", len(strides)
    rw.require(node.attr("batch_group_count", 1) == 1, "the convolution groups its batch")
    x_axes, kernel_axes, result_axes = channels_last_orders(numbers)
    x = transposed(rw, rw.cast(x, dtype), x_axes)
    kernel = transposed(rw, rw.cast(kernel, dtype), kernel_axes)
    sliding = Sliding(strides, pads[::2], pads[1::2], x_gaps, kernel_gaps)
    if spatial == 1:
        x, kernel = rw.op("ExpandDims", x, 1), rw.op("ExpandDims", kernel, 0)
        sliding = sliding.along([None, 0])
    result = convolved(rw, x, kernel, sliding)
    if spatial == 1:
        result = rw.op("Squeeze", result, squeeze_dims=[1])
    return transposed(rw, result, [result_axes.index(axis) for axis in range(spatial + 2)])


def channels_last_orders(numbers: Proto) -> tuple[list[int], list[int], list[int]]:
    """The axes of a convolution's input, kernel and result, in the order of TensorFlow's."""
    return (
        [
            numbers.input_batch_dimension,
            *numbers.input_spatial_dimensions,
            numbers.input_feature_dimension,
        ],
        [
            *numbers.kernel_spatial_dimensions,
            numbers.kernel_input_feature_dimension,
            numbers.kernel_output_feature_dimension,
        ],
        [
            numbers.output_batch_dimension,
            *numbers.output_spatial_dimensions,
            numbers.output_feature_dimension,
        ],
    )


def convolved(rw: Rewriter, x: Value, kernel: Value, sliding: Sliding) -> Value:
    """Channels are last, and `sliding` is of the axes between them and the batch."""
    spatial = len(sliding.strides)
    rw.require(spatial in (2, 3), f"there is no convolution over {spatial} axes")
    rw.require(x.dtype in types.FLOATS, f"there is no convolution kernel for {x.dtype}")
    zero, whole = rw.const(0, x.dtype), sliding.along([None, *range(spatial), None])
    x = spread(rw, x, whole.x_gaps, zero)
    if spatial == 3 or max(sliding.strides) > 1:
        # No kernel that runs everywhere takes these dilations, so the filter holds the gaps.
        kernel = spread(rw, kernel, [*sliding.gaps, 1, 1], zero)
        whole = whole._replace(gaps=[1] * (spatial + 2))
    is_same = whole.is_same(rw.shape(x), (1, *(rw.shape(kernel) or (None,) * 3)[:spatial], 1))
    return rw.op(
        f"Conv{spatial}D",
        x if is_same else padded(rw, x, whole.low, whole.high, zero),
        kernel,
        strides=whole.strides,
        dilations=whole.gaps,
        padding="SAME" if is_same else "VALID",
    )


RULES = [lower_einsum, lower_dot, lower_convolution]
