"""Flattens the calls, branches and loops that one call of a signature runs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.effects import Effect
from graphopt.analysis.fact import Fact
from graphopt.analysis.facts import Facts, Scope
from graphopt.analysis.frames import frames_in
from graphopt.analysis.loops import LOWERING, Loop
from graphopt.cost import tensors
from graphopt.cost.formulas import work_of
from graphopt.cost.ops import FlatOp, FlatWorkload, Origin, Tensor
from graphopt.errors import InputError
from graphopt.ir import Node, Program, Signature, Value, types
from graphopt.ir.node import INTERFACE_OPS
from graphopt.ir.traversal import (
    BACK_EDGE_OPS,
    ancestors,
    forward_predecessors,
    post_order,
    reachable,
)
from graphopt.limits import MAX_INLINED_NODES

DEFAULT_TRIPS = 10
# TensorFlow drops these before it runs anything.
_DROPPED = op_kinds.ops("Identity IdentityN RefIdentity NoOp")
# A bound such as 2**31 - 1 only says that the loop has none.
_LARGEST_USEFUL_BOUND = 1 << 20


@dataclass(frozen=True)
class _Place:
    prefix: str = ""
    repeats: int = 1
    cluster: str | None = None
    loop: str | None = None
    in_function: bool = False

    def name_of(self, node: Node) -> str:
        # The nodes of a loop's body usually repeat the loop's name.
        return node.name if node.name.startswith(self.prefix) else self.prefix + node.name

    def inside(self, node: Node) -> _Place:
        scope = calls.without_calls(self.name_of(node)).rstrip("/")
        return replace(self, prefix=scope and f"{scope}/")


def unroll(
    program: Program, signature: Signature, fed: Mapping[str, Fact], trips: int | None = None
) -> FlatWorkload:
    """`fed` describes inputs by their key. `trips` is for loops whose count the graph hides."""
    main = program.main
    refs = {key: ref for key, ref in signature.inputs.items() if ref.node_name in main}
    by_tensor = {refs[key].tensor: fact for key, fact in fed.items() if key in refs}
    facts = Facts(program, by_tensor)
    walk = _Walk(facts, trips)
    fetched = [main.value(r.tensor) for r in signature.outputs.values() if r.node_name in main]
    known: dict[Value, Tensor] = {}
    for name, fact in by_tensor.items():
        value = main.value(name)
        known[value] = tensors.described(fact, value.dtype, Origin.INPUT)
    inputs = list(known.values())
    nodes = ancestors([v.node for v in fetched], {value.node.name for value in known})
    walk.run(facts.scope(main), nodes, known, _Place())
    outputs = [known[value] for value in fetched if value in known]
    assumptions = list(dict.fromkeys(walk.assumptions))
    ops = _needed(walk.ops, outputs, walk.kept)
    return FlatWorkload(ops, outputs, walk.carried, assumptions, [*inputs, *outputs])


def _needed(ops: list[FlatOp], outputs: list[Tensor], kept: set[FlatOp]) -> list[FlatOp]:
    ends = [*kept, *(tensor.producer for tensor in outputs)]
    needed = reachable(ends, lambda op: (t.producer for t in op.inputs) if op else ())
    return [op for op in ops if op in needed]


class _Walk:
    def __init__(self, facts: Facts, trips: int | None) -> None:
        self.facts = facts
        self.assumed_trips = trips
        self.ops: list[FlatOp] = []
        # Ops that run although no output needs them.
        self.kept: set[FlatOp] = set()
        self.carried: list[tuple[Tensor, Tensor]] = []
        self.assumptions: list[str] = []
        self._visits = 0
        self._has_static_inputs = all(
            types.element_count(value.node.attr("shape")) is not None for value in facts.fed
        )

    def run(
        self, scope: Scope, nodes: Iterable[Node], known: dict[Value, Tensor], outer: _Place
    ) -> None:
        """Adds the values that it computes to `known`. An untaken v1 branch adds none."""
        live = dict.fromkeys(nodes)
        given = {value.node for value in known}
        self._visits += len(live)
        if self._visits > MAX_INLINED_NODES:
            raise InputError(
                f"The model's calls expand to over {MAX_INLINED_NODES} ops, too many to count. "
                "Estimate a part of it, with --signature or --outputs."
            )
        in_frames, done = self._in_frames(scope, outer), set(given)
        for node in post_order(live, forward_predecessors, given):
            if node.op in INTERFACE_OPS:
                continue
            sources = [v for v in node.inputs if v.node.op not in BACK_EDGE_OPS]
            inputs = [known[value] for value in sources if value in known]
            before = [p for p in forward_predecessors(node) if p.op not in INTERFACE_OPS]
            is_dead = len(inputs) < len(sources) or not done.issuperset(before)
            if not inputs if node.op in ("Merge", "RefMerge") else is_dead:
                continue
            done.add(node)
            outputs = self._node(scope, node, inputs, in_frames.get(node, outer))
            known.update((Value(node, port), t) for port, t in enumerate(outputs) if t is not None)

    def _node(
        self, scope: Scope, node: Node, inputs: list[Tensor], place: _Place
    ) -> Sequence[Tensor | None]:
        if node.op in _DROPPED and "_gradient_op_type" not in node.attrs:
            return inputs
        if loop := Loop.at(scope, node):
            return self._loop(loop, inputs, place)
        may_call = node.op in op_kinds.CALLS or node.op in op_kinds.BRANCHES
        if (may_call or node.op in self.facts.program.functions) and scope.enter(node):
            if node.op in op_kinds.BRANCHES:
                return self._branch(scope, node, inputs, place)
            inner = place.inside(node)
            if node.attr(calls.MUST_COMPILE) and place.cluster is None:
                inner = replace(inner, cluster=f"{place.name_of(node)}#{len(self.ops)}")
            return self._function(scope.enter(node)[0], inputs, inner)
        op = FlatOp(place.name_of(node), node.op, inputs, node=node, repeats=place.repeats)
        op.cluster, op.loop = place.cluster or _tagged_cluster(node, place), place.loop
        op.in_function = place.in_function
        effect = self.facts.effects.of(node)
        op.outputs = tensors.outputs_of(op, scope, effect, self._has_static_inputs)
        self.ops.append(op)
        if effect is Effect.WRITES or node.op in BACK_EDGE_OPS:
            self.kept.add(op)
        if node.op in ("Switch", "RefSwitch"):
            return self._switch(op)
        return inputs if node.op in _DROPPED else op.outputs

    def _function(self, scope: Scope, inputs: list[Tensor], place: _Place) -> list[Tensor | None]:
        function = scope.graph
        known = {a.output(): tensor for a, tensor in zip(function.arguments, inputs, strict=True)}
        self.run(scope, calls.live_nodes(function), known, place)
        return [known.get(result.inputs[0]) for result in function.results]

    def _loop(self, loop: Loop, inputs: list[Tensor], place: _Place) -> list[Tensor | None]:
        count = self._count(place.name_of(loop.node), loop.max_trips, loop.trips is not None)
        inner = replace(place.inside(loop.node), repeats=place.repeats * count)
        inner = replace(inner, loop=f"{place.name_of(loop.node)}#{len(self.ops)}")
        inner = replace(inner, in_function=place.in_function or not loop.node.attr(LOWERING))
        inner = replace(inner, cluster=place.cluster or _tagged_cluster(loop.node, place))
        if loop.reshaped:
            self.assumptions.append(
                f"The variables of the loop {place.name_of(loop.node)} keep their first shapes."
            )
        state = list(inputs)
        for index, tensor in enumerate(inputs):
            if index not in loop.invariants:
                name = f"{inner.prefix}merge_{index}"
                merge = FlatOp(name, "Merge", [tensor], repeats=inner.repeats)
                merge.cluster, merge.loop = inner.cluster, inner.loop
                state[index] = tensors.loop_variable(merge)
                self.ops.append(merge)
        ends = self._function(loop.in_condition, state, inner)
        results = self._function(loop.in_body, state, inner)
        self.kept.update(t.producer for t in (*ends, *results) if t and t.producer)
        self.carried += [(a, b) for a, b in zip(state, results, strict=False) if b and a is not b]
        return results

    def _count(self, loop: str, count: int | None, is_exact: bool) -> int:
        """`count` is the most steps that the graph allows."""
        if count is not None and is_exact:
            return count
        if count is None or count > _LARGEST_USEFUL_BOUND or self.assumed_trips is not None:
            guess = DEFAULT_TRIPS if self.assumed_trips is None else self.assumed_trips
            count = guess if count is None else min(count, guess)
            self.assumptions.append(f"The loop {loop} runs {count} times; the graph does not say.")
        else:
            self.assumptions.append(f"The loop {loop} runs {count} times, which is its limit.")
        return count

    def _in_frames(self, scope: Scope, outer: _Place) -> dict[Node, _Place]:
        """The place of each node of a v1 loop."""
        places: dict[Node, _Place] = {}
        for frame in reversed(frames_in(scope.graph)):
            trips, name = frame.trips(scope), outer.name_of(frame.condition)
            most = min((count for count in trips if count is not None), default=None)
            count = self._count(name.removesuffix("/LoopCond"), most, None not in trips)
            around = places.get(frame.condition, outer)
            inside = [node for node in frame.nodes if node.op not in ("Exit", "RefExit")]
            place = replace(around, repeats=around.repeats * count, loop=name)
            places.update(dict.fromkeys([*inside, *frame.inner_nodes], place))
        return places

    def _branch(
        self, scope: Scope, node: Node, inputs: list[Tensor], place: _Place
    ) -> list[Tensor | None]:
        branches, selector = scope.enter(node), inputs[0].value
        if inputs[0].producer:
            self.kept.add(inputs[0].producer)
        if selector is not None and selector.size == 1 and selector.dtype.kind in "biu":
            branches = [calls.taken(node, selector.item(), branches)]
        start = len(self.ops)
        tried = []
        for branch in branches:
            results = self._function(branch, inputs[1:], place.inside(node))
            ops = self.ops[start:]
            del self.ops[start:]
            works = [(work_of(op), op.repeats) for op in ops]
            size = sum((work.flops + work.bytes) * repeats for work, repeats in works if work)
            tried.append((size, ops, results))
        _, ops, results = max(tried, key=lambda attempt: attempt[0])
        self.ops += ops
        if len(tried) > 1 and any(op.type != "Assert" and op.inputs for op in ops):
            self.assumptions.append(f"{place.name_of(node)} takes its most expensive branch.")
        return results

    def _switch(self, op: FlatOp) -> Sequence[Tensor | None]:
        selector = op.inputs[1]
        if selector.producer and selector.producer.type == "LoopCond":
            return op.outputs
        if selector.value is None or selector.value.size != 1:
            self.assumptions.append("Both sides of each v1 conditional run.")
            return op.outputs
        return [None, op.outputs[1]] if selector.value.item() else [op.outputs[0], None]


def _tagged_cluster(node: Node, place: _Place) -> str | None:
    if "_XlaCluster" in node.attrs:
        return f"{place.prefix}{node.attr('_XlaCluster')}#"
    if "_XlaCompile" in node.attrs and node.attr("_XlaCompile"):
        return f"{place.prefix}{node.attr('_XlaScope', 'xla')}#"
    return None
