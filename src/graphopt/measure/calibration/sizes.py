"""The shapes at which a calibration probes each kind of kernel."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence

Dims = tuple[int, ...]
# Eigen goes over to several threads at about 100,000 elements.
LENGTHS = (300, 3_000, 20_000, 50_000, 80_000, 120_000, 180_000, 400_000, 1_200_000, 5_000_000)
FEW_LENGTHS = (256, 6_000, 25_000, 70_000, 300_000, 2_000_000)
_SIDES = (4, 7, 14, 28, 56, 112)
_WIDTHS = (16, 24, 32, 64, 96, 144, 256, 384, 512, 768, 1024, 2048, 3072)
_MAX_ELEMENTS = 5_000_000
_STAGES = ((128, 20), (64, 48), (32, 96), (16, 192), (8, 320))
_ROWS = (2, 4, 8, 16, 32, 50, 128, 200, 400, 800, 3000, 12000)
VECTOR_PRODUCTS = [
    (16, 32), (32, 128), (80, 200), (128, 1024), (200, 1000), (300, 1100), (1024, 256),
    (512, 512), (512, 2048), (768, 768), (768, 3072), (3072, 768), (512, 16000), (1024, 16),
    (16, 1024),
]  # fmt: skip


def _spread(count: int, limit: float, *axes: Sequence[int]) -> Iterator[Dims]:
    """Combinations that use each value about equally often, with a product up to `limit`.

    Most are near the limit, since the large kernels of a model are most of its time.
    """
    chance = random.Random(count)
    decks: list[list[int]] = [[] for _ in axes]
    found: set[Dims] = set()
    for _ in range(200 * count):
        for deck, axis in zip(decks, axes, strict=True):
            deck += [] if deck else chance.sample(list(axis), len(axis))
        choice = tuple(deck.pop() for deck in decks)
        least = limit / 100 if len(found) % 3 else 0
        if least <= math.prod(choice) <= limit and choice not in found and len(found) < count:
            found.add(choice)
            yield choice


def _squares(values: Sequence[int]) -> list[int]:
    return [value * value for value in values]


def matrices(count: int) -> Iterator[Dims]:
    """Rows, depth and columns. A third are small, where the threads' cost sets in."""
    small = _spread(count // 3, 4e6, _ROWS[:7], _WIDTHS[:8], _WIDTHS[:9])
    for m, k, n in (*small, *_spread(count - count // 3, 5e8, _ROWS, _WIDTHS, _WIDTHS)):
        if max(m * k, m * n, k * n) <= _MAX_ELEMENTS:
            yield m, k, n


def excitations() -> Iterator[Dims]:
    """The two products of squeeze-and-excite blocks, the smaller of which stay on one thread."""
    for wide, narrow in [(64, 6), (200, 12), (600, 32)]:
        yield from ((wide, narrow), (narrow, wide))


def gates() -> Iterator[Dims]:
    """The products of recurrent cells, which lie on either side of the step to several threads."""
    for units, count in itertools.product((48, 64, 96, 128, 192, 256, 384), (3, 4)):
        yield 1, units, count * units
    for rows, units in itertools.product((2, 8, 32), (64, 128, 256)):
        yield rows, units, 4 * units


def projections() -> Iterator[Dims]:
    """The products of transformers, which combinations at random seldom have."""
    for rows, width in ((24, 192), (32, 640), (112, 320), (112, 704), (224, 448), (480, 256)):
        for depth, columns in ((1, 1), (1, 4), (4, 1)):
            yield rows, depth * width, columns * width


def bottlenecks() -> Iterator[Dims]:
    """The 1x1 layers of mobile networks. Advice compares their convolutions and products."""
    for side, width in ((96, 16), (48, 24), (24, 48), (12, 96), (6, 192)):
        yield side * side, width, 6 * width
        yield side * side, 6 * width, width


def stacks(count: int) -> Iterator[Dims]:
    """Batch, rows, depth and columns."""
    lengths = (8, 16, 32, 64, 128, 256, 1024)
    for b, m, k, n in _spread(count, 4e8, (2, 4, 8, 16, 64, 192), (1, *lengths), lengths, lengths):
        if b * max(m * n, k * n, m * k) <= _MAX_ELEMENTS:
            yield b, m, k, n


def dense_layers(count: int, limit: float) -> Iterator[tuple[Dims, Dims, int]]:
    """Images, filter and stride."""
    depths, windows = (3, 8, 16, 32, 64, 128, 256, 512, 1024), _squares((1, 2, 3, 3, 3, 3, 4, 5, 7))
    for pixels, depth, filters, taps in _spread(
        count, limit, _squares((*_SIDES, 224)), depths, depths[1:], windows
    ):
        window = math.isqrt(taps)
        stride = {1: 2, 2: 2, 4: 4}.get(window, 1)
        side = math.isqrt(pixels) * stride
        if max(side * side * depth, pixels * filters, taps * depth * filters) <= _MAX_ELEMENTS:
            yield (1, side, side, depth), (window, window, depth, filters), stride


def depthwise_layers(count: int, limit: float) -> Iterator[tuple[Dims, Dims]]:
    """Images and filter."""
    channels = (16, 32, 64, 100, 192, 384, 768, 1152)
    for pixels, depth, taps in _spread(
        count, limit, _squares(_SIDES[1:]), channels, (9, 9, 25, 49)
    ):
        if pixels * depth <= _MAX_ELEMENTS:
            side, window = math.isqrt(pixels), math.isqrt(taps)
            yield (1, side, side, depth), (window, window, depth, 1)


def ladder(factors: Sequence[int]) -> Iterator[tuple[Dims, Dims]]:
    """Layers in the proportions of real backbones, which combinations at random seldom have."""
    for factor, (side, width) in itertools.product(factors, _STAGES):
        for window, depth, filters in ((3, 1, 1), (1, 1, 4), (1, 4, 1)):
            depth, filters = depth * width * factor, filters * width * factor
            yield (1, side, side, depth), (window, window, depth, filters)


def specks() -> Iterator[tuple[Dims, Dims]]:
    """Layers round the size up to which one thread computes them."""
    for side, (depth, filters) in itertools.product((6, 10, 16), ((3, 8), (8, 8), (16, 16))):
        yield (1, side, side, depth), (3, 3, depth, filters)


def thin_layers() -> Iterator[tuple[Dims, Dims]]:
    """First and last layers, whose few channels leave a vector register mostly empty."""
    for side, depth, filters, window in [
        (128, 32, 1, 3), (192, 8, 1, 5), (64, 64, 3, 5), (96, 16, 2, 3), (32, 128, 4, 3),
        (128, 1, 32, 7), (48, 1, 16, 3), (160, 1, 1, 9), (128, 8, 8, 7), (12, 2, 8, 3),
    ]:  # fmt: skip
        yield (1, side, side, depth), (window, window, depth, filters)


def temporal_layers() -> Iterator[tuple[Dims, Dims]]:
    """Conv1D. A dilated one arrives as a batch of short rows."""
    shapes = itertools.product(((1, 100), (8, 24), (2, 400)), ((16, 3), (40, 2), (96, 5)))
    for (batch, length), (width, window) in shapes:
        yield (batch, 1, length, width), (1, window, width, width)


def signal_layers() -> Iterator[tuple[Dims, Dims]]:
    """Conv1D with long windows, which are contiguous in memory as square ones are not."""
    for length, width, window in [(200, 32, 5), (3000, 48, 11), (600, 160, 7), (100, 320, 13)]:
        yield (1, 1, length, width), (1, window, width, width)


def pyramid(windows: Sequence[int]) -> Iterator[tuple[Dims, Dims]]:
    """Depthwise layers that halve the side and double the channels, as backbones do."""
    for side, channels in [(64, 72), (32, 144), (16, 320), (8, 640), (4, 128)]:
        for window in windows:
            yield (1, side, side, channels), (window, window, 1, channels)


def grouped_layers() -> Iterator[tuple[Dims, Dims]]:
    yield from pyramid((3, 7))
    for side, channels, depth in [(14, 32, 4), (28, 128, 16), (14, 256, 8), (14, 512, 64)]:
        yield (1, side, side, channels), (3, 3, depth, channels)


def trained_grouped_layers() -> Iterator[tuple[Dims, Dims]]:
    """With several channels in a group they are small, since XLA's gradient of those crawls."""
    yield from pyramid((3, 7))
    yield (1, 12, 12, 448), (7, 7, 1, 448)  # Its scratch memory just needs fresh pages.
    for side, channels, depth in [(14, 32, 4), (7, 128, 4), (20, 64, 16), (7, 256, 32), (9, 96, 8)]:
        yield (1, side, side, channels), (3, 3, depth, channels)


def pooling_layers() -> Iterator[tuple[Dims, int, int]]:
    """Images, window and stride."""
    for side, channels, window, stride in [
        (112, 64, 3, 2), (56, 128, 2, 2), (28, 256, 3, 1), (14, 32, 2, 2), (64, 16, 2, 2),
    ]:  # fmt: skip
        yield (1, side, side, channels), window, stride


def tables() -> Iterator[Dims]:
    """Rows and columns."""
    for count, columns in [(2_000, 64), (7_000, 128), (20_000, 256), (50_000, 1024), (100_000, 32),
                           (150_000, 3), (100_000, 768), (200_000, 192), (400_000, 96),
                           (1_200_000, 384), (4_000_000, 48)]:  # fmt: skip
        yield count // columns, columns
