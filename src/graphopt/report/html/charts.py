"""Charts as inline SVG, whose labels stay text."""

import contextlib
import html
import io
import itertools
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib
import networkx as nx
import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from graphopt.cost import Device, OpCost
from graphopt.grouping import grouped
from graphopt.ir.types import format_shape
from graphopt.limits import MIB
from graphopt.measure.quality.tally import Quality
from graphopt.report import text
from graphopt.rewriting.results import SketchNode
from graphopt.search.lossy.frontier import Point

COLOURS = {
    "compute": "#0072b2",
    "memory": "#e69f00",
    "overhead": "#999999",
    "measured": "#009e73",
    "predicted": "#0072b2",
    "before": "#d55e00",
    "after": "#009e73",
}
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_LABEL_CHARACTERS = 52
_MAX_DOTS, _MAX_COLUMNS = 2000, 300
# Matplotlib can give each shape a link, but no title.
_LINKED = re.compile(r'<a xlink:href="#mark-(\d+)"[^>]*>(.*?)</a>', re.DOTALL)
# Boxes are measured in pixels, which must be those that the SVG is written in.
_SVG_DPI = 72
_ROOM_FOR_A_HEAD = 0.035
"""In rows, for an arrow that comes in flat."""
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_figures = itertools.count()


class Dot(NamedTuple):
    """A kernel on the roofline."""

    flops: int
    bytes: int
    seconds: float
    series: str
    name: str
    op: str


@contextlib.contextmanager
def _styled() -> Iterator[None]:
    # The salt keeps the element ids of several charts on one page apart.
    style = {**_STYLE, "svg.hashsalt": str(next(_figures))}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text.
        yield


def _svg(figure: Figure, titles: Sequence[str] = ()) -> str:
    """A browser shows the `titles` over the shapes that have `_marks` as their links."""

    def titled(link: re.Match[str]) -> str:
        title = html.escape(text.line(titles[int(link[1])]).plain)
        return f'<g class="mark"><title>{title}</title>{link[2]}</g>'

    output = io.StringIO()
    figure.savefig(output, format="svg", metadata=_NO_METADATA, bbox_inches="tight")
    return _LINKED.sub(titled, output.getvalue()[output.getvalue().index("<svg") :])


def _marks(count: int) -> list[str]:
    return [f"#mark-{index}" for index in range(count)]


def _label(name: str, limit: int = _LABEL_CHARACTERS) -> str:
    """The end of a name says the most."""
    printable = text.line(name).plain.replace("\n", " ")
    return printable if len(printable) <= limit else "…" + printable[1 - limit :]


def bars(rows: Sequence[Sequence[Any]], series: Sequence[str], stacked: bool) -> str:
    """Each row holds a name, and then the seconds of each series."""
    with _styled():
        figure = Figure(figsize=(6, 0.6 + len(rows) * (0.24 if stacked else 0.32)))
        axes, ticks, left = figure.subplots(), np.arange(len(rows)), np.zeros(len(rows))
        height = 0.8 if stacked else 0.8 / len(series)
        for index, label in enumerate(series):
            lengths = np.array([row[1 + index] for row in rows]) * 1e3
            places = ticks if stacked else ticks - 0.4 + height * (index + 0.5)
            axes.barh(places, lengths, height, left=left, label=label, color=COLOURS[label])
            left = left + lengths * stacked
        axes.set_yticks(ticks, [_label(row[0]) for row in rows])
        axes.set(xlabel="milliseconds", ylim=(max(len(rows), 1) - 0.4, -0.6))
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=len(series))
        return _svg(figure)


def roofline(dots: Sequence[Dot], device: Device) -> str:
    # Repeated layers fall on one spot. The large dots lie underneath, so that all can be reached.
    spots = grouped((dot for dot in dots if all(dot[:3])), lambda dot: dot[:4]).values()
    alike = sorted(spots, key=lambda spot: -spot[0].seconds)[:_MAX_DOTS]
    dots = [spot[0] for spot in alike]
    ridge = device.peak_flops / device.bandwidths[-1][1]
    intensities = [dot.flops / dot.bytes for dot in dots]
    low, high = min([0.1, *intensities]) / 2, max([4 * ridge, *intensities]) * 2
    longest = max((dot.seconds for dot in dots), default=1)
    with _styled():
        figure = Figure(figsize=(8.5, 4.2))
        axes = figure.subplots()
        roofs = {device.bandwidths[0][1]: ("cache", ":"), device.bandwidths[-1][1]: ("memory", "-")}
        for rate, (level, style) in roofs.items():
            across = np.array([low, device.peak_flops / rate, high])
            roof = np.minimum(across * rate, device.peak_flops) / 1e9
            axes.loglog(across, roof, style, color="#444", label=f"{level}: {rate / 1e9:.0f} GB/s")
        for series in dict.fromkeys(dot.series for dot in dots):
            axes.scatter([], [], 60, COLOURS[series], alpha=0.5, lw=0, label=series)
        axes.scatter(
            intensities,
            [dot.flops / dot.seconds / 1e9 for dot in dots],
            [14 + 250 * dot.seconds / longest for dot in dots],
            [COLOURS[dot.series] for dot in dots],
            alpha=0.5,
            lw=0,
            urls=_marks(len(dots)),
        )
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
        axes.set(xlabel="FLOPs per byte", ylabel="GFLOP/s")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), labelspacing=1.2)
        return _svg(figure, list(map(_dot_title, alike)))


def _dot_title(alike: Sequence[Dot]) -> str:
    dot, others = alike[0], f"\nand {len(alike) - 1} more like it" * (len(alike) > 1)
    rate = f"{dot.flops / dot.seconds / 1e9:.3g} GFLOP/s"
    return f"{dot.name}\n{dot.op}: {text.duration(dot.seconds)}, {rate}{others}"


def memory(ops: Sequence[OpCost], most_bytes: int, width: float) -> str:
    """A column for each op. Where there are too many, for the highest of its neighbours."""
    edges = np.linspace(0, len(ops), min(len(ops), _MAX_COLUMNS) + 1).round().astype(int)
    spans = list(itertools.pairwise(edges))
    highest = [max(ops[start:end], key=lambda op: op.live_bytes) for start, end in spans]
    unit, scale = ("MiB", MIB) if most_bytes >= MIB else ("KiB", 1024)
    columns = [
        [(start, 0), (start, op.live_bytes / scale), (end, op.live_bytes / scale), (end, 0)]
        for (start, end), op in zip(spans, highest, strict=True)
    ]
    with _styled():
        figure = Figure(figsize=(width, 2.6))
        axes, colour = figure.subplots(), COLOURS["memory"]
        axes.add_collection(PolyCollection(columns, color=colour, lw=0.4, urls=_marks(len(spans))))
        axes.set(xlim=(0, max(len(ops), 1)), ylim=(0, 1.05 * max(most_bytes, 1) / scale))
        axes.set(xlabel="ops, in the order of the call", ylabel=unit)
        axes.locator_params("x", integer=True)
        return _svg(figure, [f"{op.name}\n{op.op}: {text.size(op.live_bytes)}" for op in highest])


def frontier(points: Sequence[Point], quality: Quality) -> str:
    """The drop against latency, and against size. `quality` names the metric and its limit."""
    with _styled():
        figure = Figure(figsize=(9, 3.8))
        by_time, by_size = figure.subplots(1, 2, sharey=True)
        for index, point in enumerate(p for p in points if math.isfinite(p.drop)):
            ends = (point.quality.low, point.quality.high) if point.quality else (0, 0)
            reach = [[abs(end - point.drop) if math.isfinite(end) else 0] for end in ends]
            style = {"fmt": "*" if point.is_chosen else "o", "ms": 13 if point.is_chosen else 6}
            label, colour = _label(f"{point.target}: {point.form}"), f"C{index}"
            by_time.errorbar(point.latency_seconds * 1e3, point.drop, reach, c=colour, **style)
            by_size.errorbar(
                point.file_bytes / MIB, point.drop, reach, c=colour, label=label, **style
            )
        for axes, unit in ((by_time, "latency, ms"), (by_size, "size, MiB")):
            axes.axhline(quality.max_drop or 0, color="#444", ls=":", label="the limit")
            axes.set_xlabel(unit)
            axes.set_xlim(left=0)
        by_time.set_ylabel(f"drop in {_label(quality.metric)}")
        by_size.legend(loc="upper left", bbox_to_anchor=(1, 1), labelspacing=1)
        return _svg(figure)


def dataflow(nodes: Sequence[SketchNode], side: str) -> str:
    """From the top down, each op as low as its readers allow."""
    graph = nx.DiGraph()
    graph.add_nodes_from(node.name for node in nodes)
    graph.add_edges_from((source, node.name) for node in nodes for source in node.inputs)
    layers = _layers(graph)
    places = {
        name: (column - (len(layer) - 1) / 2 + 0.25 * (row % 2), row)
        for row, layer in enumerate(layers)
        for column, name in enumerate(layer)
    }
    width = max(map(len, layers), default=1)
    with _styled():
        figure = Figure(figsize=(1.75 * width + 0.4, 0.85 * max(len(layers), 1)), dpi=_SVG_DPI)
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set(xlim=(-width / 2, width / 2 + 0.25), ylim=(-0.5, max(len(layers), 1) - 0.5))
        axes.set_axis_off()
        boxes = {}
        for node in nodes:
            shape = [] if node.shape is None else [format_shape(node.shape)]
            lines = [_label(node.op, 26), _label(node.name, 26), *shape]
            colour = COLOURS[side] if node.is_changed else "#bbbbbb"
            frame = {"boxstyle": "round", "fc": "white", "ec": colour, "lw": 1.4}
            boxes[node.name] = axes.text(
                *places[node.name], "\n".join(lines), ha="center", va="center", size=7, bbox=frame
            )
        figure.draw_without_rendering()
        # In the axes' own units: trimming the figure moves every pixel.
        to_units = axes.transData.inverted()
        frames = {
            name: patch.get_window_extent().transformed(to_units)
            for name, box in boxes.items()
            if (patch := box.get_bbox_patch())
        }
        for reader, frame_of_reader in frames.items():
            sources = sorted(graph.predecessors(reader), key=lambda source: places[source])
            ports = np.linspace(frame_of_reader.x0, frame_of_reader.x1, len(sources) + 2)[1:-1]
            for source, port in zip(sources, ports, strict=True):
                (column, row), (last_column, last_row) = places[source], places[reader]
                # Only a loop has both ends in one row. Its arrow goes over the top.
                tail = column, frames[source].y1 if row == last_row else frames[source].y0
                bend = -0.25 if row == last_row else 0.3 * (row - last_row > 1)
                bend *= 1 if column <= last_column else -1
                arrow = {
                    "arrowstyle": "-|>",
                    "color": "#555",
                    "connectionstyle": f"arc3,rad={bend}",
                    "shrinkA": 0,
                    "shrinkB": 0,
                }
                head = port, frame_of_reader.y1 + _ROOM_FOR_A_HEAD
                axes.annotate("", head, tail, arrowprops=arrow, zorder=1)
        return _svg(figure)


def _layers(graph: nx.DiGraph) -> list[list[str]]:
    """The results first. Each layer follows the order of its readers, so that few edges cross."""
    condensed = nx.condensation(graph.reverse())  # A v1 loop is a cycle.
    order: dict[str, int] = {}
    layers = []
    for generation in nx.topological_generations(condensed):
        names = [name for group in generation for name in sorted(condensed.nodes[group]["members"])]
        names.sort(key=lambda name: min((order.get(r, 0) for r in graph[name]), default=0))
        order.update((name, index) for index, name in enumerate(names))
        layers.append(names)
    return layers
