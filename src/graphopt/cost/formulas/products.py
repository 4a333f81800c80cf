"""Matrix products."""

import math

from graphopt.analysis import op_kinds
from graphopt.analysis.subscripts import Labels, einsum_labels
from graphopt.cost.formulas.work import Work, formula, traffic
from graphopt.cost.ops import FlatOp


def product(
    op: FlatOp, rows: int, depth: int, columns: int, batch: int = 1, transposed: bool = False
) -> Work:
    """`batch` products of rows x depth by depth x columns; `transposed` stores the latter so."""
    macs = batch * rows * depth * columns
    size: tuple[int, ...]
    if batch > 1:
        kernel, size = "matmul/batched", (batch, rows, depth, columns)
    elif rows == 1:
        kernel, size = "matvec/transposed" if transposed else "matvec", (depth, columns)
    else:
        kernel, size = "matmul", (rows, depth, columns)
    return Work(kernel, size, 2 * macs, traffic(op), macs)


@formula(op_kinds.MATMULS | op_kinds.ops("SparseMatMul QuantizedMatMul _FusedMatMul"))
def _matmul(op: FlatOp) -> Work:
    *batch, rows, columns = op.output.shape
    flips_left, flips_right = map(op.attr, op_kinds.transpose_flags(op.type))
    depth = op.inputs[0].shape[-2 if flips_left else -1]
    return product(op, rows, depth, columns, math.prod(batch), bool(flips_right))


@formula("SparseTensorDenseMatMul")
def _sparse_matmul(op: FlatOp) -> Work:
    stored, columns = op.inputs[1].elements, op.output.shape[1]
    macs = stored * columns
    return Work("gather", (macs, columns), 2 * macs, traffic(op), macs)


def einsum_axes(op: FlatOp) -> Labels:
    labels = einsum_labels(op.attr("equation"), [tensor.shape for tensor in op.inputs])
    if labels is None:
        raise ValueError("the equation does not fit the shapes")
    return labels


@formula("Einsum XlaEinsum")
def _einsum(op: FlatOp) -> Work:
    operands, result = einsum_axes(op)
    if len(operands) == 1:
        count = op.inputs[0].elements
        sums = count if op.output.elements < count else 0
        return Work("transpose", (count, 1), sums, traffic(op))
    left, right, kept = set(operands[0]), set(operands[1]), set(result)

    shapes = [*op.inputs[0].shape, *op.inputs[1].shape]
    sizes = dict(sorted(zip("".join(operands), shapes, strict=True)))  # The larger one stays.

    def size(letters: set[str]) -> int:
        return math.prod(sizes[letter] for letter in letters)

    shared = left & right
    rows, columns = size((left - right) & kept), size((right - left) & kept)
    is_transposed = operands[1][-1:] in shared - kept
    return product(op, rows, size(shared - kept), columns, size(shared & kept), is_transposed)


@formula("LSTMBlockCell GRUBlockCell")
def _recurrent_cell(op: FlatOp) -> Work:
    kernels = [op.inputs[3]] if op.type == "LSTMBlockCell" else op.inputs[2:4]
    columns = sum(kernel.shape[1] for kernel in kernels)
    return product(op, op.inputs[0].shape[0], kernels[0].shape[0], columns)


@formula("BlockLSTM BlockLSTMV2")
def _recurrent_block(op: FlatOp) -> Work:
    steps, batch, _ = op.inputs[1].shape
    depth, columns = op.inputs[4].shape
    return product(op, batch, depth, columns, steps)
