"""Finds the tensor that a name means, inside calls too."""

from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from typing import NamedTuple

from graphopt.analysis import calls
from graphopt.analysis.frames import v1_nesting
from graphopt.errors import InputError
from graphopt.ir import Node, Program, Signature, Value, types
from graphopt.ir.node import INTERFACE_OPS

_MAX_LISTED = 4


class Spot(NamedTuple):
    """A tensor, as one chain of calls, branches and loops from the main graph runs it."""

    path: tuple[Node, ...]
    value: Value

    @property
    def full_name(self) -> str:
        """The name that its node has once the calls are inlined."""
        return "/".join(node.name for node in (*self.path, self.value.node))

    @property
    def key(self) -> str:
        return self.value.node.name.rpartition("/")[2]


class Names:
    def __init__(self, program: Program, signature: Signature) -> None:
        call_graph = calls.CallGraph(program)
        self._program, self._recursive = program, call_graph.recursive
        self._served = call_graph.signature_nodes(signature)
        # The main graph of a TF2 model holds nothing of use but the signatures' calls.
        self._spots = list(self._below((), self._served if program.object_graph else program.main))

    def find(self, given: str) -> Spot:
        name, colon, port = given.partition(":")
        found = self._matches(name) or ([] if colon else self._layer_results(name))
        if not found:
            raise InputError(f"The signature has no tensor named {given}. Try: {self._near(name)}.")
        if len(found) > 1:
            listed = ", ".join(map(self.shortest, found[:_MAX_LISTED]))
            raise InputError(f"{given} could be {len(found)} tensors. Name one, such as: {listed}.")
        spot, node = found[0], found[0].value.node
        if colon and not (port.isdecimal() and int(port) < len(node.outputs)):
            raise InputError(f"{name} has no output {port}. It has {len(node.outputs)}, from 0.")
        spot = spot._replace(value=node.output(int(port))) if colon else spot
        self._check_open(given, spot)
        return spot

    def shortest(self, spot: Spot) -> str:
        """A name that finds just this tensor."""
        node = spot.value.node
        names = node.name, calls.without_calls(spot.full_name), spot.full_name
        name = next((name for name in names if len(self._matches(name)) == 1), names[-1])
        return f"{name}:{spot.value.port}" if spot.value.port else name

    def of_inlined(self, value: Value) -> str | None:
        """A name for a tensor of a copy whose calls are inlined, if it is one of these."""
        found = [spot for spot in self._spots if spot.full_name == value.node.name]
        if not found:
            return None
        return self.shortest(found[0]._replace(value=found[0].value.node.output(value.port)))

    def _below(self, path: tuple[Node, ...], nodes: Iterable[Node]) -> Iterator[Spot]:
        for node in nodes:
            if node.op not in INTERFACE_OPS and node.outputs:
                yield Spot(path, node.output())
            for body in calls.bodies(self._program, node):
                if body not in self._recursive:
                    yield from self._below((*path, node), calls.live_nodes(body))

    def _matches(self, name: str) -> list[Spot]:
        """Those of the strictest reading that has any."""
        readings: list[Callable[[Spot], bool]] = [
            lambda spot: spot.full_name == name,
            lambda spot: spot.value.node.name == name,
            lambda spot: spot.full_name.endswith(f"/{name}"),
            lambda spot: f"/{calls.without_calls(spot.full_name)}".endswith(f"/{name}"),
            lambda spot: spot.full_name.endswith(name),
        ]
        return next(filter(None, (list(filter(fits, self._spots)) for fits in readings)), [])

    def _layer_results(self, name: str) -> list[Spot]:
        """A name scope stands for what the rest of the model reads from it."""

        def is_inside(node: Node) -> bool:
            return f"/{name}/" in f"/{node.name}"

        def reads_from_outside(node: Node) -> bool:
            return not is_inside(node) and (node.graph.is_function or node in self._served)

        return [
            spot._replace(value=value)
            for spot in self._spots
            if is_inside(spot.value.node)
            for value in spot.value.node.outputs
            if value.dtype not in types.HANDLES and any(map(reads_from_outside, value.readers))
        ]

    def _near(self, name: str) -> str:
        depth = name.count("/") + 1
        endings = {"/".join(s.full_name.split("/")[-depth:]): s for s in reversed(self._spots)}
        close = get_close_matches(name, endings, _MAX_LISTED - 1, cutoff=0)
        return ", ".join(self.shortest(endings[ending]) for ending in close)

    def _check_open(self, given: str, spot: Spot) -> None:
        closed = [node for node in spot.path if calls.callee(self._program, node) is None]
        if closed or v1_nesting(spot.value.node.graph)[spot.value.node]:
            where = f" ({closed[0].name})" if closed else ""
            raise InputError(
                f"{given} lies inside a loop or a branch{where}, so a call has no single value for "
                "it. Name a tensor before that or behind it."
            )
        if spot.value.dtype in types.HANDLES:
            raise InputError(f"{given} is a handle, not a tensor. Name an op that reads it.")
