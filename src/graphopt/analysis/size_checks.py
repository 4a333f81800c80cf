"""Finds the ops that reject some sizes, by working out every shape for a few awkward calls."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from itertools import islice

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.fact import Fact
from graphopt.analysis.facts import Facts, Scope
from graphopt.analysis.failures import cannot_fail
from graphopt.analysis.loops import Loop
from graphopt.analysis.subscripts import slice_subscripts
from graphopt.grouping import grouped
from graphopt.ir import Graph, Node, Program, types
from graphopt.ir.node import INTERFACE_OPS

_Probe = Callable[[int, int], int]
"""The size of a dynamic axis, from the position of its input and its own."""
_SMALL: tuple[_Probe, ...] = (lambda _, __: 0, lambda _, __: 1, lambda _, axis: 3 + 2 * axis)
_LARGE: tuple[_Probe, ...] = (
    lambda position, axis: 10_007 + 2 * (position + axis),
    lambda _, axis: 10_007 + 2 * axis,
)


class SizeChecks:
    """For a caller of the `roots`. It finds no fault where it loses track of a shape."""

    def __init__(self, facts: Facts, roots: Iterable[Graph]) -> None:
        self._facts = facts
        self._roots = list(roots)
        self._failing: dict[tuple[Scope, bool], bool] = {}

    def may_reject(self, node: Node) -> bool:
        """Whether the op fails at some sizes, whatever the data."""
        return any(_rejects(scope, node) for scope in self._all_scopes.get(node.graph, ()))

    def guards_size(self, node: Node) -> bool:
        """Whether a body of the branch or the loop fails at sizes for which it may not run."""
        return next(self._guarded(node), None) is not None

    def is_guarded_by_counters(self, node: Node) -> bool:
        """Whether the loop's counters alone keep its body from the sizes that it fails at."""
        loops = (Loop.at(scope, node) for scope in self._guarded(node))
        return all(loop and (loop.is_counted or loop.max_trips == 0) for loop in loops)

    def _guarded(self, node: Node) -> Iterator[Scope]:
        for scope in self._served_scopes.get(node.graph, ()):
            if loop := Loop.at(scope, node):
                # A generation loop ends at once on an empty batch, which nobody sends.
                has_no_rows = any((scope.shape(v) or (1,))[0] == 0 for v in node.inputs)
                if loop.trips or (has_no_rows and not loop.is_counted and loop.max_trips != 0):
                    continue
            if any(self._fails(inner, surely=False) for inner in scope.enter(node)):
                yield scope

    def _fails(self, scope: Scope, surely: bool) -> bool:
        """With `surely`, leave out the bodies that may not run."""

        def fails(node: Node) -> bool:
            if not (inner := scope.enter(node)):
                return _rejects(scope, node)
            is_entered = not surely or calls.callee(self._facts.program, node) is not None
            return is_entered and any(self._fails(body, surely) for body in inner)

        if (scope, surely) not in self._failing:
            self._failing[scope, surely] = any(map(fails, scope.graph))
        return self._failing[scope, surely]

    @cached_property
    def _all_scopes(self) -> dict[Graph, list[Scope]]:
        probes = (*_SMALL, _LARGE[0])
        return self._below(self._probed(root, probe) for root in self._roots for probe in probes)

    @cached_property
    def _served_scopes(self) -> dict[Graph, list[Scope]]:
        """A large call counts only if the model takes it, since its inputs may have to agree."""
        found = []
        for root in self._roots:
            found += [self._probed(root, probe) for probe in _SMALL]
            large = (self._probed(root, probe) for probe in _LARGE)
            found += islice((scope for scope in large if not self._fails(scope, surely=True)), 1)
        return self._below(found)

    def _below(self, outermost: Iterable[Scope]) -> dict[Graph, list[Scope]]:
        scopes = self._facts.scopes_of(set(self._facts.program.main), outermost)
        return grouped(scopes, lambda scope: scope.graph)

    def _probed(self, root: Graph, probe: _Probe) -> Scope:
        facts = self._facts
        if root.is_function:
            declared = facts.from_outside(root).arguments
            return facts.specialised(
                root, [fact.sized(partial(probe, at)) for at, fact in enumerate(declared)]
            )
        values = [
            value for name in sorted(root.fed) if name in root for value in root[name].outputs
        ]
        fed = {v.name: facts.of(v).sized(partial(probe, at)) for at, v in enumerate(values)}
        probed = Facts(facts.program, fed)
        probed.inference = facts.inference
        return probed.scope(root)


def _rejects(scope: Scope, node: Node) -> bool:
    if node.op in INTERFACE_OPS or not node.inputs or node.output_dtypes is None:
        return False
    if types.HANDLES & {value.dtype for value in (*node.inputs, *node.outputs)}:
        return False
    inputs = [scope.of(value) for value in node.inputs]
    sizes = inputs[0].shape or ()
    if node.op == "StridedSlice":
        items = slice_subscripts(node, inputs) or []
        if any(
            item.drops_axis and item.axis is not None and sizes[item.axis] == 0 for item in items
        ):
            return True
    if node.op == "Slice" and (counts := inputs[2].elements):
        pairs = zip(counts, sizes, strict=False)
        if any(
            isinstance(count, int) and size is not None and count > size for count, size in pairs
        ):
            return True
    if node.op == "MirrorPad" and (pads := inputs[1].small) is not None:
        widest = pads.max(-1) + (node.attr("mode") == "REFLECT")
        if any(size is not None and pad > size for pad, size in zip(widest, sizes, strict=False)):
            return True
    if node.op in op_kinds.RESHAPES and 0 in sizes:
        return False  # The shape function cannot resolve a -1 that the kernel can.
    return not cannot_fail(scope, node) and not scope.facts.inference.accepts(node, inputs)


def has_empty_window(
    program: Program, shapes: Mapping[str, tuple[int, ...]], nodes: Iterable[Node]
) -> bool:
    """Whether some convolution or pooling has no output, given these shapes by tensor name.

    TensorFlow then raises an error, returns an empty tensor or, with oneDNN, makes up a size.
    `nodes` are those of the main graph that run.
    """
    facts, run = Facts(program, {name: Fact(s) for name, s in shapes.items()}), set(nodes)
    return any(
        _is_empty_window(scope, node)
        for scope in facts.scopes_of(run)
        for node in (scope.graph if scope.graph.is_function else run)
    )


def _is_empty_window(scope: Scope, node: Node) -> bool:
    if not ("Conv" in node.op or "Pool" in node.op) or not node.inputs or not node.outputs:
        return False
    count = types.element_count(scope.shape(node.output()))
    # Inference fails on a negative size, and leaves it unknown.
    return (
        types.element_count(scope.shape(node.inputs[0])) is not None if count is None else not count
    )
