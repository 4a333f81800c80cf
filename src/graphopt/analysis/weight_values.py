"""The values that stay the same for as long as a loaded model serves."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.facts import Facts, Scope
from graphopt.analysis.variables import behind_identities
from graphopt.ir import CONTROL_RESULT, RESULT, Node, Value
from graphopt.ir.traversal import ancestors
from graphopt.tfapi.op_registry import registered_op

_PASSES_ON = op_kinds.ops("Identity IdentityN Enter Switch DisableCopyOnRead") | {
    RESULT,
    CONTROL_RESULT,
}
_OTHER_RESOURCES = ("LookupTable", "InitializeTable", "TensorArray", "Stack", "Queue", "Iterator")


class WeightValues:
    """Only passes whose use is `inference` may rely on these: training would change them."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts

    def key(self, value: Value) -> str | None:
        """The checkpoint key of the variable that `value` is a whole read of."""
        node = behind_identities(value).node
        if node.name in node.graph.fed:
            return None
        if node.op == "ReadVariableOp":
            handle = self._facts.of(node.inputs[0]).handle
            return handle.variable if handle else None
        return self._facts.variables.keys.get(node) if node.op != "VarHandleOp" else None

    def is_fixed(self, key: str) -> bool:
        return self.written is not None and key not in self.written

    def of(self, value: Value) -> np.ndarray | None:
        """The value of a constant, or of a variable that serving never writes."""
        if (constant := self._facts.of(value).constant) is not None:
            return constant.array
        key = self.key(value)
        return self._facts.program.weights[key] if key and self.is_fixed(key) else None

    @cached_property
    def written(self) -> set[str] | None:
        """What the signatures and the init ops write. None when that cannot be told."""
        program = self._facts.program
        roots = [*program.init_nodes, *program.main_nodes(*program.requested_outputs)]
        for signature in program.signatures.values():
            roots += program.main_nodes(*(ref.tensor for ref in signature.outputs.values()))
        pending: list[tuple[Scope, Iterable[Node]]]
        pending = [(self._facts.scope(program.main), ancestors(roots))]
        if not program.signatures:
            pending += [(s, s.graph) for s in map(self._facts.scope, self._facts.calls.exposed)]
        seen: set[Scope] = set()
        written: set[str | None] = set()
        while pending:
            scope, nodes = pending.pop()
            for node in nodes:
                inner = scope.enter(node) if calls.bodies(program, node) else []
                pending += [(s, s.graph) for s in inner if s not in seen]
                seen.update(inner)
                if not inner:
                    written.update(self._written_by(scope, node))
        return None if None in written else {key for key in written if key is not None}

    def _written_by(self, scope: Scope, node: Node) -> Iterable[str | None]:
        if node.op in op_kinds.VARIABLE_READS or node.op in _PASSES_ON:
            return
        op_def = registered_op(node.op)
        takes_refs = op_def is None or any(arg.is_ref for arg in op_def.input_arg)
        for value in node.inputs:
            if value.dtype == "resource" and not node.op.startswith(_OTHER_RESOURCES):
                handle = scope.of(value).handle
                yield handle.variable if handle else None
            elif takes_refs and value.node in self._facts.variables.keys:
                yield self._facts.variables.keys[value.node]
