"""Compares a rewritten region with its original on random inputs."""

import contextlib
from dataclasses import dataclass

import numpy as np

from graphopt.analysis.fact import Dim
from graphopt.errors import RunError
from graphopt.ir import Signature, TensorRef, Value
from graphopt.ir.protos import to_graph_def
from graphopt.measure.compare import LOW_PRECISION_TOLERANCE, Difference, compare
from graphopt.measure.samples import random_array
from graphopt.rewriting.results import Region, RegionInput, Site
from graphopt.runtimes import Arrays
from graphopt.runtimes.session import SessionRunner

# The size of each dynamic axis, and whether the numbers are positive. Tried until one runs.
_TRIALS = [(2, False), (2, True), (19, False), (19, True), (1, True)]


@dataclass(frozen=True)
class RegionCheck:
    site: Site
    difference: Difference | None
    """None when the original region runs on none of the random inputs."""

    @property
    def agrees(self) -> bool:
        return self.difference is None or self.difference.agrees


def check_region(region: Region, tolerance: float) -> RegionCheck:
    dtypes = [source.dtype for source in region.inputs.values()]
    tolerance = max([tolerance, *(LOW_PRECISION_TOLERANCE.get(dtype, 0) for dtype in dtypes)])
    with contextlib.closing(SessionRunner(optimised=False)) as runner:
        runner.load_graph(to_graph_def(region.graph))
        for size, positive in _TRIALS:
            feeds = _feeds(region, size, positive)
            try:
                before = runner.run(_signature(region, region.before), feeds)
            except RunError:
                continue
            if all(_is_informative(array) for array in before.values()):
                return RegionCheck(region.site, _worst(region, runner, feeds, before, tolerance))
    return RegionCheck(region.site, None)


def _worst(
    region: Region, runner: SessionRunner, feeds: Arrays, before: Arrays, tolerance: float
) -> Difference:
    name = region.site.node
    try:
        after = runner.run(_signature(region, region.after), feeds)
    except RunError as error:
        return Difference(name, np.inf, tolerance, str(error))
    differences = [compare(name, before[key], after[key], tolerance) for key in before]
    return max(differences, key=lambda found: (not found.agrees, found.error))


def _is_informative(array: np.ndarray) -> bool:
    return array.size > 0 and (array.dtype.kind != "f" or bool(np.isfinite(array).all()))


def _signature(region: Region, fetched: list[Value]) -> Signature:
    inputs = {name: TensorRef(name, given.dtype, None) for name, given in region.inputs.items()}
    outputs = {str(i): TensorRef(v.name, v.dtype or "", None) for i, v in enumerate(fetched)}
    return Signature("", inputs, outputs)


def _feeds(region: Region, size: int, positive: bool) -> Arrays:
    random = np.random.default_rng(size)
    return {name: _feed(random, given, size, positive) for name, given in region.inputs.items()}


def _feed(random: np.random.Generator, given: RegionInput, size: int, positive: bool) -> np.ndarray:
    fact = given.fact
    if given.array is not None:
        return given.array
    if fact.constant is not None:
        return fact.constant.array
    # Flattened tokens need as many rows as the tensors that they meet.
    shape = (size,) if fact.shape is None else tuple(n * size**power for n, power in given.products)
    if fact.entries:
        entries = [size if e is None or isinstance(e, Dim) else e for e in fact.entries]
        return np.array(entries, given.dtype).reshape(shape)
    return random_array(random, given.dtype, shape, positive)
