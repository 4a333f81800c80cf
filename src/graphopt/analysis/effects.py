"""What a node does besides computing its outputs."""

from enum import IntEnum

from graphopt.analysis import calls, op_kinds
from graphopt.ir import Graph, Node, Program
from graphopt.ir.node import INTERFACE_OPS
from graphopt.tfapi.registries import registered_op

_ONLY_READ = (
    op_kinds.VARIABLES
    | op_kinds.VARIABLE_READS
    | op_kinds.RANDOM
    | op_kinds.TABLE_READS
    | op_kinds.ops("HashTable HashTableV2 CudnnRNN CudnnRNNV2 CudnnRNNV3 CudnnRNNParamsSize")
    | op_kinds.ops("CudnnRNNCanonicalToParams CudnnRNNCanonicalToParamsV2")
)
# Declared stateless, but they exist for what they do to the rest of the world.
_UNDECLARED_WRITES = op_kinds.ops("PyFuncStateless WriteFile ReadFile Abort DebugIdentity")
# These write into an input's buffer, or make the buffer that one of them will write into.
_IN_PLACE = op_kinds.ops(
    "InplaceUpdate InplaceAdd InplaceSub Empty DeepCopy _ParallelConcatStart _ParallelConcatUpdate"
)
# Their functions only combine or compare elements.
_OVER_SCALARS = op_kinds.ops(
    "XlaReduce XlaReduceWindow XlaScatter XlaSelectAndScatter XlaVariadicReduce "
    "XlaVariadicReduceV2 XlaVariadicSort"
)
_MAKES_REFS = op_kinds.ops("Variable VariableV2 TemporaryVariable")


class Effect(IntEnum):
    NONE = 0
    """Same inputs, same outputs: it may be removed, repeated, merged or moved."""
    READS = 1
    """Depends on state or chance. It may be removed when unused, but not merged or moved."""
    WRITES = 2
    """Changes state, or is unknown. It must run, in its order."""


class Effects:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._by_op: dict[str, Effect | None] = {}
        self._by_function: dict[Graph, Effect] = {}
        self._has_refs: dict[Graph, bool] = {}

    def of(self, node: Node) -> Effect:
        if node.op not in self._by_op:
            self._by_op[node.op] = self._of_op(node.op)
        effect = self._by_op[node.op]
        if effect is None:
            functions = calls.bodies(self._program, node)
            effect = max(map(self.of_function, functions), default=Effect.WRITES)
        return Effect.READS if effect is Effect.NONE and self.reads_ref(node) else effect

    def of_function(self, function: Graph) -> Effect:
        if function not in self._by_function:
            self._by_function[function] = Effect.WRITES  # The answer if it recurses.
            self._by_function[function] = max(map(self.of, function), default=Effect.NONE)
        return self._by_function[function]

    def reads_ref(self, node: Node) -> bool:
        """Whether an input is a v1 variable itself, whose value depends on when it is read."""
        graph = node.graph
        if graph not in self._has_refs:
            self._has_refs[graph] = bool(graph.find(*_MAKES_REFS))
        return self._has_refs[graph] and any((v.dtype or "").endswith("_ref") for v in node.inputs)

    def _of_op(self, op: str) -> Effect | None:
        """None when the node's functions decide."""
        if op in op_kinds.FUNCTIONAL or op in self._program.functions:
            return None
        if op in _ONLY_READ:
            return Effect.READS
        if op in INTERFACE_OPS or op in _OVER_SCALARS:
            return Effect.NONE
        op_def = registered_op(op)
        if op_def is None or op_def.is_stateful or op in _UNDECLARED_WRITES | _IN_PLACE:
            return Effect.WRITES
        takes_ref = any(arg.is_ref for arg in op_def.input_arg)
        runs_function = any("func" in attr.type for attr in op_def.attr)
        return Effect.WRITES if takes_ref or runs_function else Effect.NONE
