"""What each target cannot take, and the pass that would help."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.compilability import missing_kernel
from graphopt.ir import Node, types
from graphopt.ir.node import INTERFACE_OPS
from graphopt.passes import lower_lists, no_xla, portable_rnn
from graphopt.passes.channels_last import needs_channels_last
from graphopt.passes.erfc_to_erf import why_erfc_stays
from graphopt.passes.no_xla.tags import is_xla_op, xla_tags
from graphopt.passes.split_groups import group_count
from graphopt.porting.lowering.applying import would_lower
from graphopt.porting.onnx import forms as onnx_forms
from graphopt.porting.onnx.converter import supported_ops
from graphopt.porting.tflite import forms as tflite_forms
from graphopt.porting.tflite.builtins import has_builtin
from graphopt.rewriting import PassContext
from graphopt.rewriting.patterns import Rule
from graphopt.rewriting.recognisers.gelu import gelus_around
from graphopt.rewriting.rewriter import DeclinedError
from graphopt.tfapi.op_registry import registered_op
from graphopt.tfapi.registries import cpu_kernels

TARGETS = ("cpu", "no-xla", "onnx", "tflite", "aot")

# Every converter freezes, inlines or drops these before it looks ops up.
_DISSOLVED = (
    INTERFACE_OPS
    | op_kinds.VARIABLES
    | op_kinds.VARIABLE_READS
    | op_kinds.CALLS
    | op_kinds.LOOPS
    | op_kinds.BRANCHES
    | op_kinds.PLACEHOLDERS
    | op_kinds.V1_CONTROL_FLOW
    | op_kinds.ops("Const Identity IdentityN NoOp Assert PrintV2 CheckNumerics StopGradient")
    | op_kinds.ops("PreventGradient Snapshot EnsureShape DisableCopyOnRead")
)
_WRITES = re.compile(
    "^(Assign|Resource(Scatter|Apply|Sparse|Strided|CountUpTo)|Apply|RngReadAndSkip)"
)


class Obstacle(NamedTuple):
    reason: str
    remedy: str | None = None


Check = Callable[[Node], Obstacle | None]


class Support:
    def __init__(self, context: PassContext, target: str) -> None:
        self._context = context
        self._target = target

    def obstacle(self, node: Node, is_compiled: bool) -> Obstacle | None:
        """`is_compiled`: whether the node lies in a function that XLA must compile."""
        found = (check(node) for check in self._checks(is_compiled))
        return next(filter(None, found), None)

    def _checks(self, is_compiled: bool) -> Iterator[Check]:
        target = self._target
        yield self._unregistered
        yield _cudnn
        if target in ("cpu", "no-xla"):
            yield _pinned
        else:
            yield _changes_state
        if target == "no-xla":
            yield from (_xla_op, self._tagged, _channels_first, self._grouped, self._cpu_kernel)
        elif target == "cpu" and not is_compiled:
            yield from (_channels_first, self._cpu_kernel)
        elif target == "onnx":
            yield from (_xla_op, self._compiled_call)
            yield partial(self._unless_lowered, onnx_forms.LOWERINGS, self._onnx_handler)
        elif target == "tflite":
            yield partial(self._unless_lowered, tflite_forms.LOWERINGS, self._tflite_builtin)
            yield _channels_first
        else:
            yield self._xla_kernel

    def _unregistered(self, node: Node) -> Obstacle | None:
        is_known = node.op in INTERFACE_OPS or node.op in self._context.program.functions
        if is_known or registered_op(node.op) is not None:
            return None
        return Obstacle("the op is not registered; --load-library or --import registers one")

    def _unless_lowered(self, rules: list[Rule], check: Check, node: Node) -> Obstacle | None:
        """An op that export spells out needs nothing of the converter."""
        try:
            return None if would_lower(self._context, node, rules) else check(node)
        except DeclinedError as reason:
            return Obstacle(f"it has no faithful conversion: {reason}")

    def _tagged(self, node: Node) -> Obstacle | None:
        tags = [tag for tag in xla_tags(node.attrs) if node.attr(tag) not in (False, "")]
        return self._compiled_call(node) or (
            Obstacle(f"it is tagged {min(tags)}", "no-xla") if tags else None
        )

    def _compiled_call(self, node: Node) -> Obstacle | None:
        if calls.must_compile(self._context.program, node):
            return Obstacle("the function must be compiled with XLA", "no-xla")
        return None

    def _grouped(self, node: Node) -> Obstacle | None:
        if node.op in op_kinds.FULL_CONVOLUTIONS and (group_count(self._context, node) or 1) > 1:
            return Obstacle("grouped convolutions lack fused and gradient kernels", "no-xla")
        return None

    @cached_property
    def _cpu_kernels(self) -> dict[str, list[dict[str, frozenset[int]]]]:
        return cpu_kernels()

    def _cpu_kernel(self, node: Node) -> Obstacle | None:
        if self._is_dissolved(node) or is_xla_op(node.op):
            return None

        def fits(name: str, allowed: frozenset[int]) -> bool:
            given = node.attr(name)
            return not isinstance(given, str) or types.dtype_enum(given) in allowed

        kernels = self._cpu_kernels.get(node.op, [])
        if any(all(fits(*limit) for limit in kernel.items()) for kernel in kernels):
            return None
        dtype = f" for {node.attr('T')}" if kernels and node.attr("T") else ""
        return Obstacle(f"there is no CPU kernel{dtype}")

    @cached_property
    def _onnx_ops(self) -> frozenset[str]:
        return supported_ops()

    def _onnx_handler(self, node: Node) -> Obstacle | None:
        if (
            self._is_dissolved(node)
            or node.op in self._onnx_ops
            or node.op.startswith("TensorArray")
        ):
            return None
        remedy = None
        if node.op == "Erfc":
            is_delicate = why_erfc_stays(self._context.facts, node)
            remedy = "erfc-to-exp" if is_delicate else "erfc-to-erf"
        return Obstacle("tf2onnx has no conversion for it", remedy)

    def _tflite_builtin(self, node: Node) -> Obstacle | None:
        if self._is_dissolved(node) or has_builtin(node.op):
            return None
        if node.op in ("Erf", "Erfc"):
            if any(
                g.is_standard for g in gelus_around(self._context.facts.scope(node.graph), node)
            ):
                return None
            return Obstacle("TFLite has it only inside GELU; export writes it as a series")
        if node.op in lower_lists.families.LOWERED_OPS:
            shape = self._context.facts.of(node.inputs[0]).small
            is_fixed = shape is not None and (shape >= 0).all()
            if node.op != "TensorListReserve" or is_fixed or not node.output().readers:
                return None
            return Obstacle("the list's items have no fixed shape", "lower-lists")
        return _xla_op(node) or Obstacle("TFLite has no built-in op for it")

    def _xla_kernel(self, node: Node) -> Obstacle | None:
        if self._target == "aot" and node.op == "Placeholder":
            shape = self._context.facts.of(node.output()).shape
            if types.element_count(shape) is None:
                return Obstacle(f"its shape {types.format_shape(shape)} is not fixed", "fix-shapes")
        reason = None if self._is_dissolved(node) else missing_kernel(self._context.program, node)
        return None if reason is None else Obstacle(reason)

    def _is_dissolved(self, node: Node) -> bool:
        return node.op in _DISSOLVED or node.op in self._context.program.functions


def _cudnn(node: Node) -> Obstacle | None:
    if not node.op.startswith("CudnnRNN"):
        return None
    return Obstacle(
        "it runs only on NVIDIA GPUs", "portable-rnn" if node.op in portable_rnn.OPS else None
    )


def _pinned(node: Node) -> Obstacle | None:
    if re.search("(?i)(gpu|tpu):|/job:(?!localhost)", node.device):
        return Obstacle(f"it is pinned to {node.device}", "clear-devices")
    return None


def _changes_state(node: Node) -> Obstacle | None:
    if _WRITES.match(node.op):
        return Obstacle("it changes a variable, and an exported model keeps no state")
    if node.op.startswith(("HashTable", "LookupTable", "MutableHashTable", "MutableDenseHash")):
        return Obstacle("lookup tables are not exported")
    return None


def _channels_first(node: Node) -> Obstacle | None:
    return (
        Obstacle("it has its channels first", "channels-last")
        if needs_channels_last(node)
        else None
    )


def _xla_op(node: Node) -> Obstacle | None:
    if node.op in no_xla.LOWERED_OPS:
        return Obstacle("only XLA runs it", "no-xla")
    return Obstacle(no_xla.why_not_lowered(node)) if is_xla_op(node.op) else None
