"""Fourier transforms as products with cosines and sines, at any length."""

import math

import numpy as np

from graphopt.ir import Node, Value
from graphopt.passes.split_complex.arithmetic import Parts, joined, parts, times
from graphopt.rewriting import Any, Op, Rewriter, rule
from graphopt.rewriting.building import Size, combine, transposed
from graphopt.rewriting.patterns import Rule

_OPS = [f"{kind}FFT{axes}" for kind in ("", "I", "R", "IR") for axes in ("", "2D", "3D")]
_LONGEST_WHOLE = 1024
"""A longer signal is taken in blocks, since one matrix would grow with the square of its length."""
_BLOCK = 128


def rule_for(keep_rfft: bool) -> Rule:
    def transform_by_multiplying(rw: Rewriter, node: Node, x: Value) -> Value | None:
        count = int(node.op[-2]) if node.op.endswith("D") else 1
        is_inverse, is_real = node.op.startswith("I"), "R" in node.op
        lengths = _lengths(rw, node.inputs[1], count) if is_real else rw.sizes(x)[-count:]
        is_native = all(isinstance(n, int) and n.bit_count() == 1 for n in lengths) and count < 3
        if keep_rfft and is_native and is_real and not is_inverse and x.dtype == "float32":
            return None
        signal: tuple[Value, ...] = (x,) if is_real and not is_inverse else parts(rw, x)
        rank, axes = rw.rank(x), list(range(-count, 0))
        # The real side of a transform is its last axis.
        for axis in axes if is_inverse else axes[::-1]:
            order = list(range(rank))
            order[axis], order[-1] = order[-1], order[axis]
            rows = [transposed(rw, part, order) for part in signal]
            done = _along_last(rw, rows, lengths[axis], is_inverse, is_real and axis == -1)
            signal = tuple(transposed(rw, part, order) for part in done)
        return signal[0] if len(signal) == 1 else joined(rw, *signal)

    return rule(Op(_OPS, Any("x"), name="node"))(transform_by_multiplying)


def _lengths(rw: Rewriter, given: Value, count: int) -> list[Size]:
    known = rw.fact(given).elements or (None,) * count
    return [
        n if isinstance(n, int) else rw.op("GatherV2", given, i, 0) for i, n in enumerate(known)
    ]


def _along_last(
    rw: Rewriter, signal: list[Value], length: Size, is_inverse: bool, is_half: bool
) -> tuple[Value, ...]:
    """A signal of one part is real. With `is_half`, the spectrum lacks its mirrored half."""
    dtype, outer = signal[0].dtype or "", rw.sizes(signal[0])[:-1]
    half = combine(rw, "AddV2", combine(rw, "FloorDiv", length, 2), 1)
    taken, given = (half if is_half and side else length for side in (is_inverse, not is_inverse))
    rows = [_flat(rw, part, taken) for part in signal]
    if is_inverse:
        rows = [rw.op("Mul", part, _shares(rw, taken, length, is_half, dtype)) for part in rows]

    def waves(count: Size, step: int) -> Parts:
        return _waves(rw, count, step, given, length, 1 if is_inverse else -1, dtype)

    if isinstance(length, int) and length <= _LONGEST_WHOLE:
        result = _product(rw, rows, waves(taken, 1))
    else:
        blocks = combine(rw, "FloorDiv", combine(rw, "AddV2", taken, _BLOCK - 1), _BLOCK)
        rows = [_padded(rw, part, taken, combine(rw, "Mul", blocks, _BLOCK)) for part in rows]
        within = _product(rw, [rw.reshape(part, [-1, _BLOCK]) for part in rows], waves(_BLOCK, 1))
        within = Parts(*(rw.reshape(part, [-1, blocks, given]) for part in within))
        result = Parts(
            *(rw.op("Sum", part, 1) for part in times(rw, within, waves(blocks, _BLOCK)))
        )
    wanted = result[:1] if is_half and is_inverse else result
    return tuple(rw.reshape(part, [*outer, given]) for part in wanted)


def _product(rw: Rewriter, rows: list[Value], waves: Parts) -> Parts:
    if len(rows) == 1:
        return Parts(*(rw.op("MatMul", rows[0], part) for part in waves))
    return times(rw, Parts(*rows), waves, "MatMul")


def _flat(rw: Rewriter, x: Value, width: Size) -> Value:
    """As a matrix, with its rows cut to that width."""
    own = rw.sizes(x)[-1]
    x = rw.reshape(x, [-1, own])
    return x if own == width else rw.op("Slice", x, rw.const([0, 0]), rw.vector([-1, width]))


def _padded(rw: Rewriter, rows: Value, width: Size, wider: Size) -> Value:
    pads = rw.vector([0, 0, 0, combine(rw, "Sub", wider, width)])
    return rw.op("Pad", rows, rw.reshape(pads, [2, 2]))


def _shares(rw: Rewriter, count: Size, length: Size, is_half: bool, dtype: str) -> Value:
    """Each frequency's weight. Most of a half spectrum stand for their mirror images too."""
    weights = rw.const(1, dtype)
    if is_half:
        rest = rw.op("FloorMod", rw.op("Range", 0, combine(rw, "Mul", count, 2), 2), length)
        weights = rw.op("AddV2", rw.cast(rw.op("Greater", rest, 0), dtype), 1)
    return rw.op("RealDiv", weights, rw.cast(length, dtype))


def _waves(
    rw: Rewriter, rows: Size, step: int, columns: Size, length: Size, sign: int, dtype: str
) -> Parts:
    """exp(sign * 2πi * step * row * column / length). Whole turns go first, to keep the digits.

    Half a turn is exactly real: a trace of either sign would decide the last bin's phase.
    """
    if isinstance(rows, int) and isinstance(columns, int) and isinstance(length, int):
        known = np.outer(np.arange(rows) * step, np.arange(columns)) % length / length
        waves = np.exp(sign * 2j * np.pi * known)
        return Parts(
            rw.const(waves.real, dtype), rw.const(np.where(known == 0.5, 0, waves.imag), dtype)
        )
    down, across = (rw.cast(rw.op("Range", 0, count, 1), "int64") for count in (rows, columns))
    down = rw.op("ExpandDims", rw.op("Mul", down, step), 1)
    steps = rw.op("FloorMod", rw.op("Mul", down, across), rw.cast(length, "int64"))
    turns = rw.op("RealDiv", rw.cast(steps, dtype), rw.cast(length, dtype))
    angles = rw.op("Mul", turns, sign * 2 * math.pi)
    sines = rw.op("SelectV2", rw.op("NotEqual", turns, 0.5), rw.op("Sin", angles), 0)
    return Parts(rw.op("Cos", angles), sines)
