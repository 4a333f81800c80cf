"""Gives every weight of a block, and the optimizer's state for it, the new width."""

import numpy as np

from graphopt.passes.mlp_ratio.blocks import Block
from graphopt.passes.mlp_ratio.calibration import Moments
from graphopt.passes.mlp_ratio.fitting import refit
from graphopt.passes.mlp_ratio.parameters import Parameter, Parameters


def reweight(parameters: Parameters, block: Block, width: int, moments: Moments | None) -> None:
    rows = {p: _by_unit(parameters[p], *where) for p, where in block.units.parameters.items()}
    if width > block.width:
        rows = _widened(parameters, block, rows, width)
    else:
        rows = _narrowed(parameters, block, rows, width, moments)
    for parameter, (axis, parts) in block.units.parameters.items():
        shape = list(parameters.shape(parameter))
        others = shape[:axis] + shape[axis + 1 :]
        stacked = rows[parameter].reshape(width, parts, -1).swapaxes(0, 1)
        parameters[parameter] = np.moveaxis(stacked.reshape(parts * width, *others), 0, axis)


def _by_unit(array: np.ndarray, axis: int, parts: int) -> np.ndarray:
    """A matrix with a row for each unit."""
    width = array.shape[axis] // parts
    return np.moveaxis(array, axis, 0).reshape(parts, width, -1).swapaxes(0, 1).reshape(width, -1)


def _narrowed(
    parameters: Parameters,
    block: Block,
    rows: dict[Parameter, np.ndarray],
    width: int,
    moments: Moments | None,
) -> dict[Parameter, np.ndarray]:
    if moments is None:
        norms = [np.linalg.norm(rows[w].astype(np.float64), axis=1) for w in block.weights]
        kept = np.sort(np.argsort(-np.prod(norms, axis=0), kind="stable")[:width])
        return {parameter: matrix[kept] for parameter, matrix in rows.items()}
    second = block.projections[0].weight
    outgoing = rows[second].astype(np.float64)
    kept, fitted, shift = refit(moments, outgoing, width, has_bias=block.bias is not None)
    if block.bias is not None:
        bias = parameters[block.bias]
        parameters[block.bias] = (bias + shift.reshape(bias.shape)).astype(bias.dtype)
    narrowed = {parameter: matrix[kept] for parameter, matrix in rows.items()}
    return {**narrowed, second: fitted.astype(rows[second].dtype)}


def _widened(
    parameters: Parameters, block: Block, rows: dict[Parameter, np.ndarray], width: int
) -> dict[Parameter, np.ndarray]:
    """A new unit reads through random weights, so that it learns something of its own."""
    random = np.random.default_rng(0)
    models = random.integers(block.width, size=width - block.width)
    first = {layer.weight for layer in block.expansions}
    zeroed = {block.projections[0].weight, *(slot for p in rows for slot in parameters.slots(p))}
    widened = {}
    for parameter, matrix in rows.items():
        added = matrix[models]
        if parameter in zeroed:
            added = np.zeros_like(added)
        elif parameter in first:
            added = random.normal(0, matrix.astype(np.float32).std(), added.shape)
        widened[parameter] = np.concatenate([matrix, added.astype(matrix.dtype)])
    return widened
