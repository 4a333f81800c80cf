"""Matrix products."""

import math

from graphopt.analysis import op_kinds
from graphopt.cost.formulas.work import Work, formula, traffic
from graphopt.cost.ops import FlatOp

_SPARE_LETTERS = "αβγδεζηθικλμνξ"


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


@formula("MatMul SparseMatMul QuantizedMatMul _FusedMatMul")
def _matmul(op: FlatOp) -> Work:
    rows, columns = op.output.shape
    depth = op.inputs[0].shape[0 if op.attr("transpose_a") else 1]
    return product(op, rows, depth, columns, transposed=bool(op.attr("transpose_b")))


@formula(op_kinds.BATCH_MATMULS)
def _batch_matmul(op: FlatOp) -> Work:
    *batch, rows, columns = op.output.shape
    depth = op.inputs[0].shape[-2 if op.attr("adj_x") else -1]
    return product(op, rows, depth, columns, math.prod(batch), bool(op.attr("adj_y")))


@formula("SparseTensorDenseMatMul")
def _sparse_matmul(op: FlatOp) -> Work:
    stored, columns = op.inputs[1].elements, op.output.shape[1]
    macs = stored * columns
    return Work("gather", (macs, columns), 2 * macs, traffic(op), macs)


def einsum_axes(op: FlatOp) -> tuple[list[str], str, dict[str, int]]:
    """The letters of each operand and of the result, and their sizes. No ellipsis is left."""
    left, _, result = op.attr("equation").replace(" ", "").partition("->")
    operands, sizes, widest = [], dict[str, int](), 0
    for letters, tensor in zip(left.split(","), op.inputs, strict=True):
        if "..." in letters:
            width = len(tensor.shape) - len(letters) + 3
            widest = max(widest, width)
            letters = letters.replace("...", _SPARE_LETTERS[:width][::-1])
        for letter, size in zip(letters, tensor.shape, strict=True):
            sizes[letter] = max(size, sizes.get(letter, 0))
        operands.append(letters)
    return operands, result.replace("...", _SPARE_LETTERS[:widest][::-1]), sizes


@formula("Einsum XlaEinsum")
def _einsum(op: FlatOp) -> Work:
    operands, result, sizes = einsum_axes(op)
    if len(operands) == 1:
        count = op.inputs[0].elements
        sums = count if op.output.elements < count else 0
        return Work("transpose", (count, 1), sums, traffic(op))
    left, right, kept = set(operands[0]), set(operands[1]), set(result)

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
