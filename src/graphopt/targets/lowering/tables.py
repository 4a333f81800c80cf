"""Lookups in a table that never changes, as a search for the key's position and a Gather."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.ir import Node, Program, Value
from graphopt.rewriting.building import Builder
from graphopt.rewriting.replacing import replace_node
from graphopt.tfapi.lazy import tf

_KEYS = "_keys"
_BUCKETS = 2**63 - 1


class Table(NamedTuple):
    keys: np.ndarray
    values: np.ndarray


def lower_reads(reads: Iterable[Node], table: Table, has_string_tables: bool) -> None:
    for node in reads:
        build = Builder(node)
        if node.op not in op_kinds.TABLE_FINDS:
            replace_node(node, [build.const(len(table.keys), "int64")])
            continue
        _, wanted, default = node.inputs
        if table.keys.dtype != object:
            order = np.argsort(table.keys)
            places = _searched(build, table.keys[order], wanted)
        elif has_string_tables:
            order, places = np.arange(len(table.keys)), position(build, table.keys, wanted)
        else:
            order, places = _searched_by_hash(build, table.keys, wanted)
        last = build.op("ExpandDims", default, 0)
        values = build.op("ConcatV2", [build.const(table.values[order]), last], 0)
        replace_node(node, [build.op("GatherV2", values, places, 0)])


def position(build: Builder, keys: np.ndarray, wanted: Value) -> Value:
    """Through the target's own table. A string that is no key gets the position behind the last."""
    name = hashlib.sha256(repr(keys.tolist()).encode()).hexdigest()[:16]
    holder = build.node("HashTableV2", key_dtype="string", value_dtype="int64", shared_name=name)
    holder.set_attr(_KEYS, keys)
    absent = build.const(len(keys), "int64")
    return build.cast(build.op("LookupTableFindV2", holder.output(), wanted, absent), "int32")


def own_keys(node: Node) -> np.ndarray | None:
    """Those of a lookup that `position` has written."""
    return node.inputs[0].node.attr(_KEYS) if node.op == "LookupTableFindV2" else None


def fill_on_loading(program: Program) -> None:
    """For a converter that takes such tables from the model's init op."""
    holders = {n.attr("shared_name"): n for n in program.nodes if _KEYS in n.attrs}
    for holder in holders.values():
        build, keys = Builder(holder, program.main), holder.attr(_KEYS)
        places = build.const(np.arange(len(keys)))
        fill = build.node(
            "LookupTableImportV2", build.like(holder).output(), build.const(keys), places
        )
        program.run_on_loading(fill)
    for node in program.nodes:
        node.drop_attrs(_KEYS)


def _searched(build: Builder, keys: np.ndarray, wanted: Value) -> Value:
    """A binary search, written out, in sorted keys."""
    place = build.op("Fill", build.op("Shape", wanted), 0)
    if not len(keys):
        return place
    steps = [1 << bit for bit in reversed(range((len(keys) - 1).bit_length()))]
    padded = build.const(np.pad(keys, (0, sum(steps) + 1 - len(keys)), "edge"))
    for step in steps:
        before = build.op("GatherV2", padded, build.op("AddV2", place, step - 1), 0)
        is_beyond = build.cast(build.op("Less", before, wanted), "int32")
        place = build.op("AddV2", place, build.op("Mul", is_beyond, step))
    is_found = build.op("Equal", build.op("GatherV2", padded, place, 0), wanted)
    return build.op("SelectV2", is_found, place, len(keys))


def _searched_by_hash(build: Builder, keys: np.ndarray, wanted: Value) -> tuple[np.ndarray, Value]:
    hashes = tf.strings.to_hash_bucket_fast(keys, _BUCKETS).numpy()
    order = np.argsort(hashes)
    hashed = build.op("StringToHashBucketFast", wanted, num_buckets=_BUCKETS)
    place = _searched(build, hashes[order], hashed)
    found = build.op("GatherV2", build.const(np.append(keys[order], b"")), place, 0)
    return order, build.op("SelectV2", build.op("Equal", found, wanted), place, len(keys))
