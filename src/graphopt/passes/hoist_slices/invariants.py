"""Finds the work that every step of a loop repeats, and moves it in front of the loop."""

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.effects import Effect
from graphopt.analysis.failures import cannot_fail
from graphopt.analysis.subscripts import slice_subscripts
from graphopt.ir import Node, types
from graphopt.ir.traversal import behind_identities
from graphopt.passes.hoist_slices.sites import LoopSite
from graphopt.rewriting import PassContext
from graphopt.rewriting.cleanup import drop_unread
from graphopt.rewriting.replacing import remove_idle

SLICES = op_kinds.ops("StridedSlice Slice Split SplitV Unpack GatherV2 ResourceGather")
PRODUCTS = op_kinds.PRODUCTS | op_kinds.FULL_CONVOLUTIONS
# Another loop variable costs as much as one of these.
_TRIFLES = op_kinds.RESHAPES | op_kinds.ops(
    "Const Fill Identity IdentityN NoOp OnesLike ReadVariableOp StopGradient ZerosLike"
)


class Invariants:
    """Copies each invariant node to the front, where its shapes are best known. Until `move`,
    nothing reads the copies, and `discard` removes those that stay unread."""

    def __init__(self, context: PassContext, site: LoopSite) -> None:
        self.twins = dict(site.entries)
        """For each invariant value, the same value in front of the loop."""
        self.copies: list[Node] = []
        self._context = context
        self._site = site
        self._nodes: dict[Node, None] = {}
        self._worthwhile: set[Node] = set()
        self._could_fail: set[Node] = set()
        self._costly: set[Node] = set()
        self._stale: set[Node] = set()
        for value, outer in site.entries.items():
            # A v1 variable's snapshot shares its memory, and so sees the loop's writes.
            variable = behind_identities(outer)
            if (variable.dtype or "").endswith("_ref") and (
                outer == variable or site.may_write(variable)
            ):
                del self.twins[value]
                self._stale.add(value.node)
        for node in site.nodes:
            self._visit(node)

    @property
    def needs_guard(self) -> bool:
        """Whether something costly can move only if the loop is known to run."""
        return not self._could_fail.isdisjoint(self._costly)

    def leave_what_could_fail(self) -> None:
        for node in [node for node in self._nodes if node in self._could_fail]:
            if node in self._costly:
                self._context.declined(node, "it could fail, and the loop may run zero times")
            del self._nodes[node]
            for value in node.outputs:
                del self.twins[value]

    def move(self) -> int:
        """Returns the number of values that the loop now gets ready-made."""
        site = self._site
        remaining = [node for node in self._nodes if node in node.graph]
        needed = [
            value
            for node in remaining
            if node in self._worthwhile
            for value in node.outputs
            if any(reader not in self._nodes for reader in value.readers)
        ]
        for node in dict.fromkeys(value.node for value in needed):
            self._context.applied(node, "hoist invariant")
        sources = [source.node for value in needed for source in value.node.inputs]
        for value in needed:
            site.replace(value, site.bring_in(self.twins[value], value.node))
        drop_unread(self._context, [*sources, *(value.node for value in needed)])
        return len(needed)

    def discard(self) -> None:
        remove_idle(reversed(self.copies))

    def _visit(self, node: Node) -> None:
        site, inputs = self._site, node.inputs
        if not all(value in self.twins or value.node in self._stale for value in inputs):
            return
        if node.name in node.graph.fed or node.output_dtypes is None:
            return
        is_read = node.op in op_kinds.VARIABLE_READS
        if any(value not in self.twins for value in inputs) or (
            is_read and site.may_write(self.twins[inputs[0]])
        ):
            self._stale.add(node)
            if node.op in SLICES:
                self._context.declined(node, "it reads a variable that the loop may write")
            return
        waits = [before for before in node.control_inputs if before not in site.pivots]
        if not all(before in self._nodes for before in waits):
            if node.op in SLICES:
                self._context.declined(node, "it waits for another op of the loop")
            return
        if not is_read and self._context.facts.effects.of(node) is not Effect.NONE:
            return
        if node.op == "Identity" and not calls.has_custom_gradient(node):
            self.twins[node.output()] = self.twins[inputs[0]]
        elif types.HANDLES.isdisjoint(node.output_dtypes):
            self._copy(node)
        else:
            return
        self._nodes[node] = None
        for marked in (self._worthwhile, self._could_fail):
            if any(before in marked for before in node.graph.predecessors(node)):
                marked.add(node)

    def _copy(self, node: Node) -> None:
        site = self._site
        prefix = "" if node.graph is site.outer else f"{site.near.name}/"
        twin = site.outer.add_twin(node, self.twins, f"{prefix}{node.name}/hoisted")
        twin.device = twin.device or site.near.device
        site.anchor(twin)
        self.copies.append(twin)
        if not site.runs_once and not cannot_fail(site.scope, twin):
            self._could_fail.add(node)
        if self._is_work(twin):
            self._worthwhile.add(node)
            if twin.op in SLICES | PRODUCTS:
                self._costly.add(node)

    def _is_work(self, node: Node) -> bool:
        """Shape arithmetic stays: TensorFlow and XLA fold it where they can see it."""
        scope = self._site.scope
        if node.op in _TRIFLES or (node.op == "Pack" and len(node.inputs) == 1):
            return False
        if node.op == "StridedSlice":
            items = slice_subscripts(node, [scope.of(value) for value in node.inputs])
            if items is not None and all(item.is_whole for item in items):
                return False
        return not all(
            (scope.of(value).constant is not None and scope.shape(value) == ())
            or (value.dtype in types.INDEX_TYPES and scope.of(value).elements is not None)
            for value in node.outputs
        )
