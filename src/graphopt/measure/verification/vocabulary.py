"""The keys of the tables in which a model looks an input up."""

import itertools
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.analysis.facts import Facts
from graphopt.analysis.input_uses import KEEPS_VALUES, eventual_uses
from graphopt.formats.model import Model
from graphopt.ir import Node, Value

_FILLS = op_kinds.ops("InitializeTable InitializeTableV2 LookupTableImport LookupTableImportV2")
_KEEPS_WORDS = KEEPS_VALUES | op_kinds.ops("StringLower StringStrip StaticRegexReplace")
_MAX_LINES = 10_000
_WORDS_PER_SENTENCE = 4


class Vocabulary:
    def __init__(self, model: Model, facts: Facts) -> None:
        self._model, self._facts = model, facts

    def entries(self, value: Value) -> list[object]:
        """Values for an input that its tables know, or that it is compared with."""
        uses = list(eventual_uses(self._facts, value, _KEEPS_WORDS))
        finds = [node for node, slot in uses if node.op in op_kinds.TABLE_FINDS and slot == 1]
        tables = [self._tables.get(node) for node in finds]
        keys = [key for table in tables for key in table or ()]
        if value.dtype != "string":
            held = np.iinfo(value.dtype or "int64")
            return [key for key in keys if isinstance(key, int) and held.min <= key <= held.max]
        for node, slot in uses:
            if node.op in ("Equal", "NotEqual"):
                keys += self._constant(node.inputs[1 - slot])
        if keys or tables:
            return [key for key in keys if isinstance(key, bytes)] or self._all_words
        if not any(node.op.startswith(("StringSplit", "RegexSplit")) for node, _ in uses):
            return []
        words = self._all_words
        picks = np.random.default_rng(0).integers(len(words) or 1, size=(64, _WORDS_PER_SENTENCE))
        # A lone word is found whatever the separator is.
        return (
            [b" ".join(words[i] for i in row[:n]) for row in picks for n in (1, None)]
            if words
            else []
        )

    @cached_property
    def _tables(self) -> dict[Node, list[object]]:
        """For each lookup, the keys that the graph itself holds."""
        found: dict[Node, list[object]] = {}
        for table in self._model.program.main:
            if "HashTable" in table.op:
                users = [node for node, _ in eventual_uses(self._facts, table.output())]
                keys = [k for n in users if n.op in _FILLS for k in self._constant(n.inputs[1])]
                for node in users:
                    found.setdefault(node, []).extend(keys)
        return found

    @cached_property
    def _all_words(self) -> list:
        """Those of every table, wherever it is stored."""
        keys = [*itertools.chain(*self._tables.values()), *self._stored()]
        return [key for key in dict.fromkeys(keys) if isinstance(key, bytes)]

    def _stored(self) -> Iterator[object]:
        weights, assets = self._model.weights, self._model.source / "assets"
        for key in weights.keys():  # noqa: SIM118 (Weights is no mapping)
            if key.endswith("-keys"):
                yield from weights[key].ravel()[:_MAX_LINES].tolist()
        graphs = self._model.program.graphs
        reads = (op for graph in graphs for op in graph.op_types if "TableFromTextFile" in op)
        for path in sorted(assets.rglob("*")) if any(reads) and assets.is_dir() else ():
            if path.is_file():
                with path.open("rb") as file:
                    for line in itertools.islice(file, _MAX_LINES):
                        yield line.rstrip(b"\r\n").partition(b"\t")[0]

    def _constant(self, value: Value) -> list[object]:
        known = self._facts.of(value).constant
        return known.array.ravel()[:_MAX_LINES].tolist() if known else []
