"""Panes as the JSON documents that Model Explorer loads."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import networkx as nx

from graphopt.api.viewing import Pane
from graphopt.cost.scopes import TOP_LEVEL
from graphopt.display import printable
from graphopt.grouping import grouped
from graphopt.ir.graph import CONTROL
from graphopt.report import text
from graphopt.report.explorer.nesting import Group, nested, paths_to
from graphopt.report.explorer.quoting import GROUP_SUFFIX, as_id, as_text
from graphopt.structure.copying import OUTPUT, STORED
from graphopt.structure.describing import ATTR

Json: TypeAlias = dict[str, Any]

# Each mark's fill and border.
_MARKS = {
    "blocks": ("#ee675c", "#c5221f"),
    "removable": ("#fcc934", "#b06000"),
    "changed": ("#4d8ef7", "#174ea6"),
    "added": ("#4cb46a", "#0d652d"),
    "removed": ("#b57af2", "#681da8"),
}
# For each fill, the least share of the time of the slowest node or layer.
_HEAT = {0.6: "#f97d2b", 0.3: "#fda762", 0.1: "#fdd0a2", 0.03: "#feecd9"}
_INK = "#1f1f1f"
_TIMES = {"measured_seconds": "Measured time (us)", "predicted_seconds": "Predicted time (us)"}
_SHOWN_ELSEWHERE = ("op", "shape", "dtype", "layer")
_LISTED_LAYERS = 100
_SMALL_GRAPH = 40


@dataclass(frozen=True)
class Documents:
    graphs: list[Json]
    node_data: list[Json]
    start: Json
    """What the page's address holds: what to load, and how to arrange it."""


def documents_of(panes: Sequence[Pane]) -> Documents:
    graphs, states = [], []
    node_data: list[Json] = []
    start: Json = {"models": [], "nodeData": [], "nodeDataTargets": []}
    nodes = [data for pane in panes for _, data in pane.graph.nodes(data=True)]
    slowest = max((data.get(key, 0) for data in nodes for key in _TIMES), default=0)
    for index, pane in enumerate(panes):
        collection = "Model" if len(panes) == 1 else ("Before", "After")[index]
        # The web app takes two graphs of one id for the same.
        title = printable(pane.label) + (f" ({collection.lower()})" if len(panes) > 1 else "")
        drawing = _Drawing(pane.graph)
        graphs.append({"graphs": [{"id": title, **drawing.document()}]})
        start["models"].append({"url": f"graphs://{collection}/{index}"})
        for name, colouring in drawing.colourings(slowest).items():
            start["nodeData"].append(f"node_data://{name}/{len(node_data)}")
            start["nodeDataTargets"].append(collection)
            node_data.append({title: colouring})
        states.append(
            {
                "selectedCollectionLabel": collection,
                "selectedGraphId": title,
                "selectedNodeId": "",
                "deepestExpandedGroupNodeIds": drawing.open_groups(),
                "widthFraction": 1 / len(panes),
                "selected": index == 0,
            }
        )
    start["uiState"] = {"paneStates": states}
    if len(panes) > 1:
        start["sync"] = {"mode": "match_node_id"}
    return Documents(graphs, node_data, start)


def _mark_of(data: Json) -> str | None:
    if "blocker" in data:
        return "removable" if "remedy" in data else "blocks"
    return data.get("change")


def _pairs(items: Json) -> list[Json]:
    return [{"key": key, "value": as_text(value)} for key, value in items.items()]


def _caption(key: str, data: Json) -> str:
    """The side panel has little room."""
    short = key.removeprefix(ATTR) if key.startswith(ATTR) else key.removesuffix("_seconds")
    return key if short in data else short


def _paler(fill: str) -> str:
    """For a group, so that its nodes stand out from it."""
    return "#" + bytes(255 - (255 - part) * 3 // 5 for part in bytes.fromhex(fill[1:])).hex()


def _heat(share: float) -> Json:
    fill = next((fill for least, fill in _HEAT.items() if share > least), None)
    return {} if fill is None else {"bgColor": fill, "textColor": _INK}


def _exactly(groups: Iterable[Group]) -> str:
    names = (re.sub(r"[\\^$.*+?()[\]{}|]", r"\\\g<0>", "/".join(group)) for group in groups)
    return f"^(?:{'|'.join(names)})$"


class _Drawing:
    def __init__(self, graph: nx.MultiDiGraph) -> None:
        self._graph = graph
        self._nodes: dict[str, Json] = dict(graph.nodes(data=True))
        self._marks = {n: mark for n, data in self._nodes.items() if (mark := _mark_of(data))}
        self._times = [key for key in _TIMES if key in graph.graph]
        # Weights are listed with their readers' inputs, and drawn only when marked.
        hidden = {n for n, d in self._nodes.items() if d["op"] in STORED and n not in self._marks}
        self._hides = len(hidden) < len(graph)
        outputs = grouped(
            (name for name, data in self._nodes.items() if data["op"] == OUTPUT),
            lambda name: next(iter(graph.pred[name]), name),
        )
        # In a graph that is cut into parts, an output goes with what computes it.
        order = dict.fromkeys(each for name in graph for each in (name, *outputs.get(name, ())))
        drawn = (name for name in order if name not in hidden or not self._hides)
        self._groups = nested({name: self._nodes[name]["layer"] for name in drawn})
        self._members: dict[Group, list[str]] = {}
        for name in graph:
            for path in paths_to(self._group_of(name)):
                self._members.setdefault(path, []).append(name)
        self._layer_sizes = Counter(self._nodes[name]["layer"] for name in self._groups)

    def _group_of(self, name: str) -> Group:
        """A hidden node counts with its first reader."""
        near = (name, *self._graph.succ[name])
        return next((self._groups[each] for each in near if each in self._groups), ())

    def _label(self, name: str, data: Json) -> str:
        label, own = data["op"], data["layer"].rpartition("/")[2]
        if "input" in data or label == OUTPUT:
            label = f"input {data['input']}" if "input" in data else f"output {data['output']}"
        elif own and label not in STORED and self._layer_sizes[data["layer"]] == 1:
            label = label if own in self._groups[name][-1:] else f"{own}: {label}"
        return as_text(f"{label} ({self._marks[name]})" if name in self._marks else label)

    def document(self) -> Json:
        return {
            "nodes": [self._node(name, data) for name, data in self._nodes.items()],
            "nodeLabelsToHide": sorted(STORED) if self._hides else [],
            "groupNodeAttributes": {"/".join(g): self._totals(g) for g in self._members},
            "groupNodeConfigs": self._group_colours(),
            "layoutConfigs": {"rankSep": 30},
        }

    def colourings(self, slowest: float) -> dict[str, Json]:
        """The page starts with the last. All times share one scale, up to the `slowest` node."""
        found: dict[str, Json] = {}
        for key in reversed(self._times):
            times = {as_id(name): data[key] for name, data in self._nodes.items() if data.get(key)}
            found[_TIMES[key]] = {
                "results": {
                    name: {"value": round(seconds * 1e6, 2), **_heat(seconds / slowest)}
                    for name, seconds in times.items()
                }
            }
        if self._marks:
            found["Marks"] = {
                "results": {
                    as_id(name): {"value": mark, "bgColor": _MARKS[mark][0], "textColor": _INK}
                    for name, mark in self._marks.items()
                },
                "hideInAggregatedStatsTable": True,
                "hideInChildrenStatsTable": True,
            }
        return found

    def open_groups(self) -> list[str]:
        """All of a small graph; otherwise the group that most of the model is wrapped in."""
        if len(self._groups) <= _SMALL_GRAPH:
            return ["___all___"] if len(self._members) > 1 else []
        half = len(self._nodes) / 2
        wrappers = [g for g, members in self._members.items() if g and len(members) > half]
        return ["/".join(group) + GROUP_SUFFIX for group in wrappers[-1:]]

    def _node(self, name: str, data: Json) -> Json:
        mark = self._marks.get(name)
        shown = {
            _caption(key, data): text.duration(value) if key in _TIMES else str(value)
            for key, value in data.items()
            if key not in _SHOWN_ELSEWHERE and value != ""
        }
        shapes, dtypes = data.get("shape", "").split(), data.get("dtype", "").split()
        node: Json = {
            "id": as_id(name),
            "label": self._label(name, data),
            "namespace": "/".join(self._group_of(name)),
            "attrs": _pairs(shown),
            "incomingEdges": [
                {
                    "sourceNodeId": as_id(source),
                    "sourceNodeOutputId": "control" if slot == CONTROL else str(edge["port"]),
                    "targetNodeInputId": "control" if slot == CONTROL else str(slot),
                }
                for source, edges in self._graph.pred[name].items()
                for slot, edge in edges.items()
            ],
            "outputsMetadata": [
                {"id": str(port), "attrs": _pairs({"shape": shape, "dtype": dtype})}
                for port, (shape, dtype) in enumerate(zip(shapes, dtypes or "?", strict=False))
            ],
        }
        node["incomingEdges"].sort(key=lambda edge: edge["targetNodeInputId"].zfill(7))
        if "variable" in data or data["op"] == "Const":
            value = data.get(f"{ATTR}value") or data["name"]
            for output in node["outputsMetadata"]:
                output["attrs"] += _pairs({"value": value})
        return node | ({"style": {"borderColor": _MARKS[mark][1]}} if mark else {})

    def _seconds(self, names: Iterable[str], key: str) -> float:
        return sum(self._nodes[name].get(key, 0.0) for name in names)

    def _totals(self, group: Group) -> Json:
        members = self._members[group]
        totals = {
            _caption(key, {}): text.duration(
                self._seconds(members, key) if group else self._graph.graph[key]
            )
            for key in self._times
        }
        marked = [name for name in members if name in self._marks]
        counts = Counter(self._marks[name] for name in marked)
        totals |= {f"marked {mark}": str(count) for mark, count in counts.items()}
        if not group and (layers := grouped(marked, lambda name: self._nodes[name]["layer"])):
            listed = (layer or TOP_LEVEL for layer in list(layers)[:_LISTED_LAYERS])
            totals[f"{len(layers)} marked layer(s)"] = as_text("\n".join(listed))
        return totals

    def _group_colours(self) -> list[Json]:
        """A group that holds a marked node takes its fill, and those around it its border."""
        configs = []
        for mark, (fill, border) in _MARKS.items():
            own = {self._groups[name] for name, given in self._marks.items() if given == mark}
            around = {path for group in own for path in paths_to(group) if path}
            inner = [g for g in own if g and len(self._members[g]) <= len(self._nodes) / 2]
            configs += [(inner, {"backgroundColor": _paler(fill), "textColor": _INK})]
            configs += [(list(around), {"borderColor": border})]
        if self._times and not self._marks:
            outer = {group[:-1] for group in self._members if group}
            layers = [group for group in self._members if group and group not in outer]
            seconds = {g: self._seconds(self._members[g], self._times[0]) for g in layers}
            slowest = max(seconds.values(), default=0)
            for share, fill in _HEAT.items():
                hot = [group for group, spent in seconds.items() if spent > share * slowest]
                configs += [(hot, {"backgroundColor": _paler(fill), "textColor": _INK})]
        return [{"namespaceRegex": _exactly(sorted(g)), **style} for g, style in configs if g]
