"""Compares rewritten regions with their originals on random inputs."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.analysis.size_checks import has_empty_window
from graphopt.errors import RunError
from graphopt.formats.detect import Format
from graphopt.formats.writer import write_graph_file
from graphopt.ir import Program, Signature, TensorRef, Value, types
from graphopt.ir.traversal import ancestors
from graphopt.measure.hosts import Host
from graphopt.measure.samples import random_array
from graphopt.measure.verification import noise
from graphopt.measure.verification.compare import (
    LOW_PRECISION_TOLERANCE,
    TOLERANCE,
    Difference,
    Yardstick,
    is_float,
    magnitudes,
)
from graphopt.measure.verification.host_pairs import Hosts
from graphopt.measure.verification.judging import Judge
from graphopt.rewriting.results import PassReport, Region, Site, Size
from graphopt.scratch import Folder
from graphopt.targets.runner import Arrays, Runner
from graphopt.targets.tensorflow.loaders import tensorflow_loader
from graphopt.tfapi.devices import true_float32

# For the region's dynamic sizes in turn. Of each list, the first that the original takes is used.
_UNEQUAL = [(3, 19, 23, 29), (19, 23, 29), (3,), (2,), (19,), (1,)]
_SMALL = [(2,), (1,), (3, 19, 23, 29), (19,)]
_MAX_ELEMENTS = 1 << 20
_LARGE, _LARGE_HALF = 100, 4


@dataclass(frozen=True)
class RegionCheck:
    site: Site
    difference: Difference | None
    """None when the original region runs on none of the random inputs."""

    @property
    def agrees(self) -> bool:
        return self.difference is None or self.difference.agrees


def check_regions(
    reports: Sequence[PassReport], tolerance: float | None, hosts: Hosts | None = None
) -> tuple[list[RegionCheck], int]:
    """Those of the exact passes, and how many sites have none. Without `hosts`, they run here."""
    regions = [region for r in reports if r.fidelity == "exact" for region in r.regions]
    limit = max(tolerance or 0, TOLERANCE)

    def checked(host: Host, share: list[Region]) -> list[RegionCheck]:
        return [check_region(region, limit, host) for region in share]

    if hosts is None:
        with true_float32():
            checks = checked(Host(), regions)
    else:
        first, second = hosts.pair
        even, odd = hosts.both(
            lambda: checked(first, regions[::2]), lambda: checked(second, regions[1::2])
        )
        checks = [(odd if index % 2 else even)[index // 2] for index in range(len(regions))]
    covered = {
        id(site)
        for region, check in zip(regions, checks, strict=True)
        if check.difference is not None
        for site in region.stands_for
    }
    return checks, sum(_unchecked(report, covered) for report in reports)


def _unchecked(report: PassReport, covered: set[int]) -> int:
    """Counted as the report counts its applied sites."""
    left = [site for site in report.applied_sites if id(site) not in covered]
    is_served = any(site.calls for site in report.applied_sites)
    return sum(site.calls for site in left) if is_served else len(left)


def check_region(region: Region, tolerance: float, host: Host) -> RegionCheck:
    dtypes = [source.dtype for source in region.inputs.values()]
    tolerance = max([tolerance, *(LOW_PRECISION_TOLERANCE.get(dtype, 0) for dtype in dtypes)])
    with Folder() as scratch:
        path = Path(scratch, "region.pb")
        write_graph_file(Program.around(region.graph), Format.GRAPH_DEF, False, path)
        try:
            with host.opened(tensorflow_loader(path, "plain_session")) as runner:
                found = list(_Trials(region, runner, tolerance).differences())
        except RunError as error:
            found = [Difference(region.site.node, math.inf, tolerance, str(error))]
    worst = max(found, key=lambda each: (not each.agrees, each.error), default=None)
    return RegionCheck(region.site, worst)


class _Trials:
    def __init__(self, region: Region, runner: Runner, tolerance: float) -> None:
        self._region, self._runner = region, runner
        self._yardstick = Yardstick(tolerance)
        self._before, self._after = (_signature(region, v) for v in (region.before, region.after))

    def differences(self) -> Iterator[Difference]:
        """On ordinary numbers at odd sizes, and on large ones at small sizes."""
        for choices, is_large in ((_UNEQUAL, False), (_SMALL, True)):
            for feeds in self._candidates(choices, is_large):
                if (before := self._original(feeds)) is not None:
                    yield from self._compared(feeds, before, is_large)
                    break

    def _candidates(self, choices: list[tuple[int, ...]], is_large: bool) -> Iterator[Arrays]:
        shapes = {tuple(self._shapes(sizes).items()): sizes for sizes in reversed(choices)}
        options = [(dict(key), sizes) for key, sizes in shapes.items()]
        options.sort(
            key=lambda option: (_excess(option[0], option[1], is_large), choices.index(option[1]))
        )
        for shape_of, sizes in options:
            if self._has_output(shape_of):
                for positive in (False, True):
                    yield self._feeds(shape_of, sizes, positive, is_large)

    def _shapes(self, sizes: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
        return {
            name: sizes[:1] if given.fact.shape is None else _evaluated(given.sizes, sizes)
            for name, given in self._region.inputs.items()
            if given.array is None and given.fact.constant is None
        }

    def _has_output(self, shapes: dict[str, tuple[int, ...]]) -> bool:
        if all(self._region.inputs[name].fact.shape == shape for name, shape in shapes.items()):
            return True
        computed = ancestors(value.node for value in self._region.before)
        return not has_empty_window(Program.around(self._region.graph), shapes, computed)

    def _feeds(
        self,
        shapes: dict[str, tuple[int, ...]],
        sizes: tuple[int, ...],
        positive: bool,
        large: bool,
    ) -> Arrays:
        random, feeds = np.random.default_rng(sizes), {}
        for name, given in self._region.inputs.items():
            if name not in shapes:
                known = given.fact.constant
                feeds[name] = known.array if known else np.asarray(given.array)
            elif given.entries:
                entries = _evaluated(given.entries, sizes)
                feeds[name] = np.array(entries, given.dtype).reshape(shapes[name])
            else:
                array = random_array(random, given.dtype, shapes[name], positive)
                feeds[name] = self._enlarged(name, array, random, positive) if large else array
        return feeds

    def _enlarged(
        self, name: str, array: np.ndarray, random: np.random.Generator, positive: bool
    ) -> np.ndarray:
        given = self._region.inputs[name]
        if given.dtype in types.FLOATS:
            factor = _LARGE_HALF if given.dtype in LOW_PRECISION_TOLERANCE else _LARGE
            return np.asarray(array * factor).astype(array.dtype)
        readers = self._region.graph[name].output().readers
        # An integer that other ops read is an index or a size.
        if array.dtype.kind == "i" and all(node.op in op_kinds.ELEMENTWISE for node in readers):
            values = random.integers(1 if positive else -_LARGE, _LARGE, array.shape)
            return np.asarray(values, array.dtype)
        return array

    def _original(self, feeds: Arrays) -> Arrays | None:
        try:
            before = self._runner.run(self._before, feeds)
        except RunError:
            return None
        return before if all(map(_is_informative, before.values())) else None

    def _compared(self, feeds: Arrays, before: Arrays, is_large: bool) -> Iterator[Difference]:
        after = self._runner.run(self._after, feeds)
        yardstick = self._yardstick
        if is_large and max(magnitudes(array).max() for array in before.values()) < 1:
            # Far out in an activation's tail, all that is left is rounding.
            yardstick = dataclasses.replace(yardstick, least_scale=1.0)
        shaken = (self._original(noise.shaken_feeds(feeds, turn)) for turn in range(noise.TURNS))
        judge = Judge(before, lambda _: yardstick, is_large)
        for found in judge.with_noise(after, filter(None, shaken)):
            yield dataclasses.replace(found, name=self._region.site.node)


def _evaluated(products: Sequence[Size], sizes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(
        size.factor * math.prod(sizes[min(symbol, len(sizes) - 1)] for symbol in size.symbols)
        for size in products
    )


def _excess(shapes: dict[str, tuple[int, ...]], sizes: tuple[int, ...], is_large: bool) -> float:
    """Large regions get small sizes. But a size of one hides a mix-up of rows."""
    if sizes == (1,) and not is_large:
        return math.inf
    return max([_MAX_ELEMENTS, *map(math.prod, shapes.values())])


def _is_informative(array: np.ndarray) -> bool:
    return array.size > 0 and (not is_float(array) or bool(np.isfinite(array).all()))


def _signature(region: Region, fetched: list[Value]) -> Signature:
    refs = {name: TensorRef(name, given.dtype, None) for name, given in region.inputs.items()}
    outputs = {str(i): TensorRef(v.name, v.dtype or "", None) for i, v in enumerate(fetched)}
    return Signature("", refs, outputs)
