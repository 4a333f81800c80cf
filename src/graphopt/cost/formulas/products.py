"""Matrix products."""

import math
from dataclasses import replace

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
        kernel, size = "matvec", (depth, columns)
    else:
        kernel, size = "matmul", (rows, depth, columns)
    return Work(kernel + "/transposed" * transposed, size, 2 * macs, traffic(op), macs)


@formula(op_kinds.MATMULS | op_kinds.ops("SparseMatMul QuantizedMatMul _FusedMatMul"))
def _matmul(op: FlatOp) -> Work:
    *batch, rows, columns = op.output.shape
    flips_left, flips_right = map(op.attr, op_kinds.transpose_flags(op.type))
    depth = op.inputs[0].shape[-2 if flips_left else -1]
    if op.type not in op_kinds.BATCH_MATMULS:
        return product(op, rows, depth, columns, transposed=bool(flips_right))
    is_shared = op.inputs[1].elements == depth * columns
    return _ranked(op, rows, depth, columns, math.prod(batch), bool(flips_right), is_shared)


def _ranked(
    op: FlatOp, rows: int, depth: int, columns: int, batch: int, transposed: bool, is_shared: bool
) -> Work:
    """The kernels for any rank differ from MatMul's, even on a single pair of matrices."""
    if batch > 1 and not is_shared:
        return product(op, rows, depth, columns, batch, transposed)
    work = product(op, batch * rows, depth, columns, transposed=transposed)
    size = (*work.size, batch) if work.family == "matmul" else work.size
    return replace(work, kernel=f"{work.kernel}/ranked", size=size)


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
    batch = size(shared & kept)
    work = _ranked(op, rows, size(shared - kept), columns, batch, is_transposed, False)
    # With batch axes, it transposes the operands and the result round the product.
    return replace(work, kernel="matmul/batched/einsum") if batch > 1 else work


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
