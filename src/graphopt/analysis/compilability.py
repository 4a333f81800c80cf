"""Whether XLA can compile a node once, and get what TensorFlow's own kernel gets."""

import re
from collections.abc import Callable, Iterable

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.effects import Effect
from graphopt.analysis.facts import Facts, Scope
from graphopt.analysis.failures import cannot_fail
from graphopt.analysis.input_uses import eventual_uses
from graphopt.analysis.missing_values import MissingValues
from graphopt.analysis.origins import sources_through
from graphopt.analysis.platforms import CALL_MODULE
from graphopt.analysis.size_checks import SizeChecks
from graphopt.analysis.subscripts import slice_subscripts
from graphopt.analysis.variability import Flow, Varies, structural_slots
from graphopt.ir import Graph, Node, Program, Value, types
from graphopt.ir.node import INTERFACE_OPS
from graphopt.tfapi.registries import TypeAttr, has_xla_kernel

CHECKS = op_kinds.ops("Assert CheckNumerics")
_RANDOM = re.compile(
    "Random|Multinomial|TruncatedNormal|^Stateful(Standard|Uniform)|^Rng|Stochastic"
)
_OTHER_RESULTS = re.compile("^(Svd|Qr|SelfAdjointEig|Resize|ApproxTopK|Empty$)|Quant|Dequantize")
_V1_STATE = re.compile("^(TensorArray|Stack.*V2)")
_VARIABLE_WRITES = re.compile("^Assign.*VariableOp")
_KEEPS_MEAN = op_kinds.RESHAPES | op_kinds.COPIES
_SPREADS = op_kinds.RESHAPES | op_kinds.ops(
    "Add AddV2 BroadcastTo Cast Identity Slice StridedSlice Sub Tile"
)
# XLA broadcasts, repeats or returns nothing where TensorFlow reports a wrong shape.
_LENIENT = re.compile("Pool|^BatchMatMul|^Einsum|^BroadcastTo")
_CHECKS_VALUES = re.compile(
    "Gather|Scatter|Segment|^ReverseSequence|^SparseSoftmaxCross|^Matrix(Inverse|Solve)"
)
GUARDS_SIZE = "it guards a size, and XLA compiles a body even where it does not run"


def missing_kernel(program: Program, node: Node) -> str | None:
    """Why XLA would refuse the node itself, whatever its inputs."""
    if node.op in INTERFACE_OPS or calls.bodies(program, node):
        return None
    if node.op != "Assert" and node.op != "Const" and "string" in _dtypes(node):
        return f"{node.op} works on strings"
    if (detail := kernel_gap(node, has_xla_kernel)) is not None:
        return f"XLA has no kernel for {node.op}{detail}"
    if "Pool" in node.op and node.attr("padding") == "EXPLICIT":
        return "XLA cannot pool with explicit padding"
    return None


def kernel_gap(node: Node, has_kernel: Callable[[str, TypeAttr], bool]) -> str | None:
    """None if there is a kernel. Otherwise the dtype as a phrase, where that is the cause."""
    if has_kernel(node.op, node.attr):
        return None
    return f" on {node.attr('T')}" if node.attr("T") and has_kernel(node.op, lambda _: None) else ""


def misplaced_slice(scope: Scope, node: Node) -> str | None:
    """Why XLA would get the slice wrong, if it stood in a compiled loop.

    Given an index that is not a constant, XLA ignores the ranges on the other axes.
    """
    if node.op != "StridedSlice" or not node.attr("shrink_axis_mask"):
        return None
    items = slice_subscripts(node, [scope.of(value) for value in node.inputs]) or []
    if any(item.drops_axis and item.cut is None for item in items):
        whole = slice(None, None, 1)
        if any(not item.drops_axis and (item.axis is None or item.cut != whole) for item in items):
            return "XLA gets a slice wrong that has both a changing index and a range"
    return None


def checks_values(flow: Flow, node: Node) -> bool:
    """Whether TensorFlow rejects some indices or divisors for which XLA makes up an answer."""
    if node.op in ("Slice", "StridedSlice"):
        is_clipped = node.op == "StridedSlice" and not node.attr("shrink_axis_mask")
        return bool(flow.of(node.inputs[1])) and not is_clipped
    if node.op in op_kinds.INTEGER_CHECKS:
        return node.attr("T") not in types.FLOATS and bool(flow.of(node.inputs[1]))
    if node.op in ("TensorListGetItem", "TensorListSetItem"):
        return Varies.WITH_DATA in flow.of(node.inputs[1])
    is_checked = _CHECKS_VALUES.search(node.op) and not node.op.startswith("Xla")
    return bool(is_checked) and not cannot_fail(flow.scope, node)


def _dtypes(node: Node) -> set[str | None]:
    return {value.dtype for value in (*node.inputs, *node.outputs)}


class Compilability:
    """For a caller of the `roots`. With `whole`, XLA gets every node or none."""

    def __init__(self, facts: Facts, roots: Iterable[Graph], whole: bool = False) -> None:
        self._facts = facts
        self._whole = whole
        roots = list(roots)
        self.sizes = SizeChecks(facts, roots)
        self._missing = MissingValues(facts, roots)
        self._bodies: dict[tuple[Flow, bool], str | None] = {}

    def obstacle(self, flow: Flow, node: Node, in_loop: bool = False) -> str | None:
        """Why the node should stay with TensorFlow. `in_loop`: a loop around it is compiled too."""
        in_loop |= self._whole
        if calls.bodies(self._facts.program, node):
            return self._in_bodies(flow, node, in_loop)
        if node.op in INTERFACE_OPS or node.op in ("Const", "NoOp"):
            return None
        return (
            missing_kernel(self._facts.program, node)
            or self._behaves_differently(node, in_loop)
            or _list_obstacle(flow, node)
            or _recompiles(flow, node, in_loop)
            or self._differs_on_odd_values(node)
            or self._accepts_more(flow, node)
        )

    def _differs_on_odd_values(self, node: Node) -> str | None:
        if self._missing.changes(node):
            return f"an input's NaN or infinity can reach {node.op}, which XLA treats differently"
        if node.op == "Cast" and node.attr("SrcT") in types.FLOATS and _wraps(node.attr("DstT")):
            return "XLA saturates a cast that TensorFlow wraps around"
        if node.op == "Mean" and self._centres_flat_rows(node):
            return "XLA's mean of a constant row is not that constant, which a norm then magnifies"
        return None

    def _centres_flat_rows(self, mean: Node) -> bool:
        """Padding gives an input such rows. XLA multiplies their sum by a rounded reciprocal."""
        x, axes = mean.inputs
        if not self._missing.is_raw(x) or x.dtype not in types.FLOATS:
            return False
        shape, reduced = self._facts.of(x).shape, self._facts.of(axes).small
        if shape is not None and reduced is not None:
            count = types.element_count(tuple(shape[axis] for axis in reduced.ravel()))
            if count is not None and count.bit_count() == 1:
                return False
        uses = eventual_uses(self._facts, mean.output(), _KEEPS_MEAN)
        return any(reader.op in ("Sub", "SquaredDifference") for reader, _ in uses)

    def _accepts_more(self, flow: Flow, node: Node) -> str | None:
        if node.op in op_kinds.GATHERS:
            is_lenient = _reads_by_position(flow, node)
        else:
            is_lenient = bool(_LENIENT.search(node.op)) and not cannot_fail(flow.scope, node)
            is_lenient = is_lenient and self.sizes.may_reject(node)
        return f"XLA's {node.op} accepts sizes that TensorFlow rejects" if is_lenient else None

    def _behaves_differently(self, node: Node, in_loop: bool) -> str | None:
        effects = self._facts.effects
        if node.op in CHECKS:
            # A loop is compiled whole or not at all, so its checks cannot be left outside.
            return None if in_loop else f"XLA would skip {node.op}"
        if _RANDOM.search(node.op):
            return "XLA draws other random numbers"
        if _OTHER_RESULTS.search(node.op) or (node.op == "TopKV2" and not node.attr("sorted")):
            return f"XLA's {node.op} can give other results"
        if any(self._facts.program.referenced_functions(node)) or node.op == CALL_MODULE:
            return f"{node.op} holds a program of its own"
        if effects.reads_ref(node):
            return "it reads a variable by reference"
        if self._whole and _VARIABLE_WRITES.search(node.op):
            return None
        if effects.of(node) is Effect.WRITES or _V1_STATE.search(node.op):
            return f"{node.op} changes state"
        return None

    def _in_bodies(self, flow: Flow, node: Node, in_loop: bool) -> str | None:
        inner, loop = flow.enter(node), flow.loop(node)
        if not inner:
            return "the function is recursive"
        dtypes = _dtypes(node)
        if "string" in dtypes and not in_loop:
            return "the function works on strings"
        if any((dtype or "").endswith("_ref") for dtype in dtypes):
            return "it reads a variable by reference"
        if node.op in op_kinds.LOOPS and (loop is None or loop.reshaped):
            return "a loop variable changes its shape"
        is_fetched = node.name in node.graph.pinned
        if not in_loop and any(
            value.dtype == "resource" and (is_fetched or value.readers) for value in node.outputs
        ):
            return "it hands a variable on"
        if any(map(flow.of, node.inputs)) and any(
            value.dtype in types.INDEX_TYPES and not flow.of(value) and _may_be_a_size(value)
            for value in node.outputs
        ):
            # To know one result while it compiles, XLA takes every input for a constant.
            return "it returns a size along with its data"
        if node.op in op_kinds.BRANCHES and not flow.branches_agree(node):
            return "the branches may give different shapes"
        if node.op in op_kinds.BRANCHES and not in_loop:
            return "a compiled branch has no gradient, and XLA compiles the arm that does not run"
        for body in inner:
            key = body, in_loop or loop is not None
            if key not in self._bodies:
                reasons = (self.nested_obstacle(body, inside, key[1]) for inside in body.graph)
                self._bodies[key] = next(filter(None, reasons), None)
            if reason := self._bodies[key]:
                return reason
        if node.op in op_kinds.BRANCHES and self.sizes.guards_size(node):
            return GUARDS_SIZE
        return None

    def nested_obstacle(self, flow: Flow, node: Node, in_loop: bool = False) -> str | None:
        """A loop that guards a size can be compiled only where TensorFlow decides to start it."""
        reason = self.obstacle(flow, node, in_loop)
        is_guard = not reason and node.op in op_kinds.LOOPS and self.sizes.guards_size(node)
        return GUARDS_SIZE if is_guard else reason


def _wraps(dtype: str) -> bool:
    return "int" in dtype and dtype not in types.INDEX_TYPES


def _reads_by_position(flow: Flow, gather: Node) -> bool:
    """Whether it takes a row for each position of an input, of which there may be too many."""
    indices = gather.inputs[1]
    if flow.of(indices) or types.element_count(flow.scope.shape(indices)) is not None:
        return False
    return any(node.op == "Range" for node in sources_through([indices.node], _SPREADS))


def _may_be_a_size(value: Value) -> bool:
    return any(reader.op not in INTERFACE_OPS for reader in value.readers)


def _list_obstacle(flow: Flow, node: Node) -> str | None:
    if node.op == "EmptyTensorList":
        limit = flow.scope.of(node.inputs[1]).integer
        is_unbounded = limit is not None and limit < 0
    else:
        is_unbounded = node.op == "TensorListSetItem" and node.attr("resize_if_index_out_of_bounds")
    return "XLA needs a list of a fixed length" if is_unbounded else None


def _recompiles(flow: Flow, node: Node, in_loop: bool) -> str | None:
    inputs = node.inputs
    for slot, name in structural_slots(node).items():
        varies = flow.of(inputs[slot])
        if varies and not (in_loop and varies == Varies.WITH_STEP and flow.moves_window(node)):
            cause = "the data" if Varies.WITH_DATA in varies else "the step"
            return f"XLA needs the {name} of {node.op} as a constant, and it changes with {cause}"
        if varies and node.op == "StridedSlice":
            if flow.scope.shape(inputs[0]) is None:
                return "the rank of a sliced tensor is not known"
            if reason := misplaced_slice(flow.scope, node):
                return reason
    if in_loop and _reduces_matches(node):
        return None
    if any(Varies.IN_SHAPE in flow.of(value) for value in (*inputs, *node.outputs)):
        return "a shape changes with the data, and XLA would compile again for each"
    return None


def _reduces_matches(node: Node) -> bool:
    """XLA pads the result of Where, which a reduction that follows hides completely."""
    where = node.inputs[0].node if node.op in op_kinds.REDUCTIONS else node
    return where.op == "Where" and all(r.op in op_kinds.REDUCTIONS for r in where.output().readers)
