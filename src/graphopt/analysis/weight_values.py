"""The values that stay the same for as long as a loaded model serves."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.analysis.effects import Effect
from graphopt.analysis.evaluate import evaluate
from graphopt.analysis.facts import Facts, Scope, nodes_run
from graphopt.analysis.setters import settable_variables
from graphopt.ir import Node, Value, types
from graphopt.ir.node import INTERFACE_OPS
from graphopt.ir.traversal import ancestors, behind_identities, post_order, reachable
from graphopt.limits import MAX_FOLDED_BYTES
from graphopt.tfapi.registries import registered_op

_PASSES_ON = INTERFACE_OPS | op_kinds.ops("Identity IdentityN Enter Switch DisableCopyOnRead")
_OTHER_RESOURCES = ("LookupTable", "InitializeTable", "TensorArray", "Stack", "Queue", "Iterator")


class WeightValues:
    """Only passes whose use is `inference` may rely on these: training would change them."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._is_weight: dict[Value, bool] = {}

    def key(self, value: Value) -> str | None:
        """The checkpoint key of the variable that `value` is a whole read of."""
        node = behind_identities(value).node
        if node.name in node.graph.fed:
            return None
        if node.op == "ReadVariableOp":
            return self._facts.of(node.inputs[0]).variable
        return self._facts.variables.keys.get(node) if node.op != "VarHandleOp" else None

    def is_fixed(self, key: str) -> bool:
        """Whether no signature, init op or exported function changes the variable."""
        return not self.is_written(key) and key not in self._settable

    def is_written(self, key: str) -> bool:
        """Whether the variable may change during a call of a signature."""
        return self.written is None or key in self.written

    def reads_variable(self, value: Value) -> bool:
        """Whether a weight's value comes from the checkpoint, and not from the graph alone."""
        return any(map(self.key, reachable([value], self._operands)))

    @cached_property
    def _settable(self) -> set[str]:
        return settable_variables(self._facts)

    def of(self, value: Value) -> np.ndarray | None:
        """The value of a constant, or of a fixed variable."""
        if (constant := self._facts.of(value).constant) is not None:
            return constant.array
        key = self.key(value)
        return self._facts.program.weights[key] if key and self.is_fixed(key) else None

    def is_weight(self, value: Value) -> bool:
        """Whether only pure ops lie between `value` and stored values. It reads no data."""
        for pending in post_order([value], self._operands, self._is_weight):
            operands = self._operands(pending)
            self._is_weight[pending] = (
                all(self._is_weight.get(operand) for operand in operands)
                if operands
                else self._is_stored(pending)
            )
        return self._is_weight[value]

    def computed(self, value: Value) -> np.ndarray | None:
        """As `of`, and also the value of any pure expression over those, such as a Reshape."""
        if not self.is_weight(value):
            return None
        arrays: dict[Value, np.ndarray] = {}
        for pending in post_order([value], self._operands):
            if operands := self._operands(pending):
                outputs = evaluate(pending.node, [arrays[operand] for operand in operands])
                array = outputs[pending.port] if outputs else None
            else:
                array = self.of(pending)
            if array is None:
                return None
            arrays[pending] = array
        return arrays[value]

    def _is_stored(self, value: Value) -> bool:
        if self._facts.of(value).constant is not None:
            return True
        key = self.key(value)
        return key is not None and self.is_fixed(key)

    def _operands(self, value: Value) -> list[Value]:
        """What to compute `value` from. Empty when it is stored, or cannot be computed ahead."""
        node, dtype = value.node, value.dtype
        if node.op in op_kinds.STRUCTURAL or node.op.startswith(op_kinds.NEVER_FOLDED):
            return []
        if node.name in node.graph.fed or self._facts.effects.of(node) is not Effect.NONE:
            return []
        if dtype is None or dtype in types.HANDLES or self._is_stored(value):
            return []
        if types.byte_count(self._facts.of(value).shape, dtype) > MAX_FOLDED_BYTES:
            return []
        return [] if any(self._facts.program.referenced_functions(node)) else node.inputs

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
        written = {key for run in nodes_run(pending) for key in self._written_by(*run)}
        return None if None in written else {key for key in written if key is not None}

    def _written_by(self, scope: Scope, node: Node) -> Iterable[str | None]:
        if node.op in op_kinds.VARIABLE_READS or node.op in _PASSES_ON:
            return
        op_def = registered_op(node.op)
        takes_refs = op_def is None or any(arg.is_ref for arg in op_def.input_arg)
        for value in node.inputs:
            if value.dtype == "resource" and not node.op.startswith(_OTHER_RESOURCES):
                if not ((handle := scope.of(value).handle) and handle.is_unsaved):
                    yield scope.of(value).variable
            elif takes_refs and value.node in self._facts.variables.keys:
                yield self._facts.variables.keys[value.node]
