"""Which TensorFlow wrote a graph, and which is the oldest to know all of its ops."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from graphopt.ir import Node, Program

Release: TypeAlias = tuple[int, ...]
UNKNOWN: Release = ()
TABLE = Path(__file__).with_name("releases.json")
"""For each minor release: its version of GraphDef, and its new ops and attributes."""


class Need(NamedTuple):
    release: Release
    feature: str
    """An op, or `Op.attribute`."""


class Age(NamedTuple):
    writer: Release
    need: Need


def age_of(program: Program) -> Age:
    return Age(writer_of(program), _newest_need(program))


def parse_release(text: str) -> Release:
    found = re.match(r"v?(\d+)\.(\d+)", text)
    return tuple(map(int, found.groups())) if found else UNKNOWN


def writer_of(program: Program) -> Release:
    if stated := parse_release(program.meta.meta_info_def.tensorflow_version):
        return stated
    producer = program.meta.graph_def.versions.producer
    stamps = {release: entry["producer"] for release, entry in _table().items()}
    nearest = max((stamp for stamp in stamps.values() if stamp <= producer), default=None)
    return min((release for release, stamp in stamps.items() if stamp == nearest), default=UNKNOWN)


def _newest_need(program: Program) -> Need:
    since = _first_releases()
    used = {(node.op, name) for node in program.nodes for name in ("", *node.attrs)}
    known = {f"{op}.{name}" if name else op for op, name in used} & since.keys()
    return max((Need(since[name], name) for name in known), default=Need(UNKNOWN, ""))


def drop_newer_defaults(program: Program, writer: Release) -> None:
    """A TensorFlow may refuse an attribute that it does not know, even at its default."""
    since = _first_releases()
    for node in program.nodes if UNKNOWN < writer < max(_table()) else ():
        newer = [name for name in node.attrs if since.get(f"{node.op}.{name}", UNKNOWN) > writer]
        node.drop_attrs(*(name for name in newer if _is_default(node, name)))


def _is_default(node: Node, name: str) -> bool:
    declared = next((a for a in node.op_def.attr if a.name == name), None) if node.op_def else None
    return declared is not None and bool(declared.default_value == node.attrs[name])


@cache
def _table() -> dict[Release, Any]:
    return {parse_release(name): entry for name, entry in json.loads(TABLE.read_bytes()).items()}


@cache
def _first_releases() -> dict[str, Release]:
    return {name: release for release, entry in _table().items() for name in entry["new"].split()}
