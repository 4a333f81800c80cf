"""Loops and branches, whose regions become functions."""

from collections.abc import Sequence
from functools import partial

from graphopt.analysis.fact import Fact
from graphopt.analysis.loops import LOWERING
from graphopt.ir import Value, interface
from graphopt.passes.no_xla.stablehlo.folding import entries_of
from graphopt.passes.no_xla.stablehlo.module import Operation, Region
from graphopt.passes.no_xla.stablehlo.sizes import Formula
from graphopt.passes.no_xla.stablehlo.tensors import Tensor
from graphopt.passes.no_xla.stablehlo.translator import Translator, translates
from graphopt.rewriting import cleanup
from graphopt.rewriting.loop_variables import drop_unused_invariants

# TensorFlow's own default. The kernels of one step may overlap those of the next.
_PARALLEL_ITERATIONS = 10


class _Functions:
    """Those of one loop or branch. All take the same arguments, which grow as they are written."""

    def __init__(self, outer: Translator, *stems: str) -> None:
        self._outer = outer
        self.operands: list[Value] = []
        self._captured: dict[Value, int] = {}
        graphs = [outer.context.program.new_function(stem) for stem in stems]
        outer.bodies += graphs
        self.names = [graph.name for graph in graphs]
        self.writers = [outer.inner(g, partial(self._capture, n)) for n, g in enumerate(graphs)]

    def take(self, value: Value, fact: Fact) -> int:
        """Add an argument, and give its position."""
        position, dtype = len(self.operands), value.dtype or "invalid"
        self.operands.append(value)
        for w in self.writers:
            argument = interface.add_argument(w.graph, f"input_{position}", dtype, fact.shape)
            w.scope.assume(argument, fact)
        return position

    def _capture(self, function: int, value: Value) -> Value:
        if value not in self._captured:
            self._captured[value] = self.take(value, self._outer.fact(value))
        return self.writers[function].graph.arguments[self._captured[value]].output()


def _finish(w: Translator, results: Sequence[Value]) -> None:
    """The results must be `local` already, since a capture adds an argument to each function."""
    for index, value in enumerate(results):
        interface.add_result(w.graph, f"output_{index}", value)
    cleanup.drop_dead_nodes(w.context, w.graph)
    w.require_kernels()


@translates("while")
def _while(w: Translator, op: Operation, *first: Tensor) -> list[Tensor]:
    condition, body = op.regions
    changing = [i for i, slot in enumerate(body.arguments) if body.results[i] is not slot]
    functions = _Functions(w, "while_cond", "while_body")
    for index in changing:
        value = w.full(first[index])
        functions.take(value, w.fact(value).without_value())

    def state(inner: Translator, values: Sequence[Value]) -> list[Tensor]:
        own = dict(zip(changing, values[: len(changing)], strict=True))
        return [inner.tensor(own[i], sizes=x.sizes) if i in own else x for i, x in enumerate(first)]

    testing, stepping = functions.writers
    tested, stepped = (state(v, [a.output() for a in v.graph.arguments]) for v in functions.writers)
    goes_on = testing.full(testing.run(condition, tested)[0])
    for index in changing:
        if _counts(body, index):
            _bound(stepping, first[index], stepped[index], testing, tested[index], goes_on)
    results = stepping.run(body, stepped)
    goes_on, ends = testing.local(goes_on), []
    for index in changing:
        end = stepping.declared(stepping.full(results[index]), op.results[index].shape)
        ends.append(stepping.local(end))
    _finish(testing, [goes_on])
    _finish(stepping, [*ends, *(a.output() for a in stepping.graph.arguments[len(changing) :])])
    loop = w.node(
        "StatelessWhile",
        functions.operands,
        cond=functions.names[0],
        body=functions.names[1],
        output_shapes=[w.shape(value) for value in functions.operands],
        parallel_iterations=_PARALLEL_ITERATIONS,
        **{LOWERING: True},
    )
    drop_unused_invariants(w.context.program, loop, first=len(changing))
    return state(w, loop.outputs)


def _counts(body: Region, index: int) -> bool:
    """Whether each step adds one to that variable."""
    step = body.results[index].producer
    if step is None or step.name != "add" or step.operands[0] is not body.arguments[index]:
        return False
    one = step.operands[1].producer
    return one is not None and one.name == "constant" and one.attrs["value"].tolist() == 1


def _bound(
    body: Translator,
    first: Tensor,
    counter: Tensor,
    condition: Translator,
    tested: Tensor,
    test: Value,
) -> None:
    """With the counter's range known, the slices of a scan need no clamping."""
    direction, left, limit = condition.comparisons.get(test, ("", 0, 0))
    if direction != "LT" or entries_of(body, first) is None or condition.owns(limit):
        return
    (own,), (start,) = body.listed(counter), body.listed(first)
    if [left] == condition.listed(tested) and isinstance(own, Formula):
        body.algebra.bound(own, start, limit - 1)


@translates("case if")
def _branch(w: Translator, op: Operation, selector: Tensor) -> Sequence[Tensor | Value]:
    index = w.full(selector)
    if op.name == "if":
        index = w.cast(w.op("LogicalNot", index), "int32")
    if (known := w.fact(index).scalar) is not None:
        return w.run(op.regions[known if 0 <= known < len(op.regions) else -1], [])
    return _chosen(w, op, index, range(len(op.regions)))


def _chosen(w: Translator, op: Operation, index: Value, options: range) -> list[Value]:
    """By halving, since converters know If and not Case. An index out of range takes the last."""
    if len(options) == 1:
        return [w.full(x) for x in w.run(op.regions[options[0]], [])]
    halves = options[: len(options) // 2], options[len(options) // 2 :]
    is_first = w.op(
        "LogicalAnd",
        w.op("GreaterEqual", index, halves[0].start),
        w.op("Less", index, halves[0].stop),
    )
    functions = _Functions(w, "then_branch", "else_branch")
    ends = [
        [inner.node("Identity", value).output() for value in _chosen(inner, op, index, half)]
        for inner, half in zip(functions.writers, halves, strict=True)
    ]
    for inner, values in zip(functions.writers, ends, strict=True):
        _finish(inner, values)
    return w.node(
        "StatelessIf",
        is_first,
        functions.operands,
        then_branch=functions.names[0],
        else_branch=functions.names[1],
        Tout=[slot.type for slot in op.results],
        output_shapes=[slot.shape for slot in op.results],
        **{LOWERING: True},
    ).outputs
