"""Turns 16-bit computation, constants and variables into float32, behind the same signature."""

from collections.abc import Set

import numpy as np

from graphopt.analysis import calls, op_kinds
from graphopt.ir import RESULT, Graph, Node, interface, types
from graphopt.ir.custom_gradients import registered_gradients
from graphopt.ir.node import INTERFACE_OPS
from graphopt.ir.recorded import exported_specs
from graphopt.passes.precision.casts import cast_inputs, keep_fetched_type
from graphopt.rewriting import PassContext
from graphopt.rewriting.specialising import retarget
from graphopt.tfapi.registries import registered_op

_CHECKPOINT_OPS = op_kinds.ops("SaveV2 RestoreV2")
# What these give is decided outside the graph, or by the bits of a value.
_BOUND_TO_TYPE = ("Bitcast", "PyFunc", "EagerPyFunc", "Iterator", "MultiDeviceIterator", "Optional")


def widen(context: PassContext, halves: Set[str]) -> None:
    widening = _Widening(context, halves)
    if any(widening.mentions_half(node) for node in context.program.nodes):
        with context.editing():
            widening.run()


class _Widening:
    """Retypes all that the outside world cannot see, then casts where the two meet."""

    def __init__(self, context: PassContext, halves: Set[str]) -> None:
        self.context, self.program, self.halves = context, context.program, halves
        self.enums = {types.dtype_enum(name) for name in halves}
        has_checkpoint = self.program.weights.prefix is not None
        self.owns_variables = has_checkpoint and not context.settings.shares_weights
        self.gradients = set(registered_gradients(self.program).values())
        self.fetched = {ref.node_name for s in context.signatures for ref in s.outputs.values()}

    def run(self) -> None:
        program = self.program
        facing_out = self._facing_out()
        wanted = {
            (reader, slot): value.dtype or ""
            for reader in program.nodes
            for slot, value in enumerate(reader.inputs)
            if value.dtype in self.halves
        }
        kept = {node for function in facing_out for node in self._outer_interface(function)}
        for function in program.functions.values():
            self._widen_interface(function, kept)
        for node in program.nodes:
            if node in kept or not (node.op == RESULT or self.mentions_half(node)):
                continue
            if reason := self._why_fixed(node):
                kept.add(node)
                if node.op not in op_kinds.PLACEHOLDERS:
                    self.context.declined(node, reason)
        self._retype(wanted, kept)
        if self.owns_variables:
            self._widen_variables()
        if any(ref.dtype in self.halves for ref in self.context.signature.refs):
            self.context.note("The signature keeps its 16-bit inputs and outputs, behind casts.")

    def mentions_half(self, node: Node) -> bool:
        return any(
            attr.type in self.enums or not self.enums.isdisjoint(attr.list.type)
            for attr in node.attrs.values()
        )

    def _facing_out(self) -> list[Graph]:
        """The functions that a loader or an opaque op calls. Other callers get a copy."""
        program, call_graph = self.program, self.context.facts.calls
        exported = program.meta.object_graph_def.concrete_functions
        found = []
        for function in reversed(call_graph.bottom_up):
            if function in self.gradients:
                continue
            callers = call_graph.callers[function]
            plain = [n for n in callers if function in calls.bodies(program, n)]
            if function.name not in exported and len(plain) == len(callers):
                continue
            found.append(function)
            inner = [node for node in plain if node.graph.is_function]
            if inner and self._outer_interface(function):
                clone = program.clone_function(function)
                for node in inner:
                    retarget(node, function, clone)
        return found

    def _outer_interface(self, function: Graph) -> list[Node]:
        captured = self.context.facts.variables.bound_objects(function)
        return [
            *(a for a in function.arguments if a not in captured and self.mentions_half(a)),
            *(r for r in function.results if r.inputs[0].dtype in self.halves),
        ]

    def _why_fixed(self, node: Node) -> str | None:
        program = self.program
        if node.op in INTERFACE_OPS or calls.bodies(program, node):
            return None
        if node.name in node.graph.fed:
            return "it can be fed by the caller"
        if registered_op(node.op) is None or any(program.referenced_functions(node)):
            return "graphopt cannot see into the op"
        dtypes = [value.dtype or "" for value in (*node.inputs, *node.outputs)]
        if node.op in _CHECKPOINT_OPS or any(d == "resource" or "_ref" in d for d in dtypes):
            is_list = node.op.startswith(("TensorArray", "Stack"))
            return None if self.owns_variables or is_list else "its variable is stored elsewhere"
        if "string" in dtypes or node.op.startswith(_BOUND_TO_TYPE) or "Dataset" in node.op:
            return "its type is part of its meaning"
        if self._is_fetched(node) and len(node.outputs) > 1:
            return "it is fetched by name"
        return None

    def _is_fetched(self, node: Node) -> bool:
        return not node.graph.is_function and node.name in self.fetched

    def _retype(self, wanted: dict[tuple[Node, int], str], kept: set[Node]) -> None:
        """`wanted` holds each input that was 16-bit, with its dtype."""
        program = self.program
        nodes = [n for n in program.nodes if n not in kept]
        casts = [node for node in nodes if node.op == "Cast" and self.mentions_half(node)]
        for node in nodes:
            if node.op != "Cast":
                self._widen_node(node)
        for reader, slot in wanted:
            if (function := calls.callee(program, reader)) is not None:
                wanted[reader, slot] = function.arguments[slot].attr("T")
            elif reader not in kept:
                wanted[reader, slot] = "float32"
        for cast in casts:
            uses = cast.graph.uses(cast.output())
            is_boundary = uses and all(wanted.get(use) in self.halves for use in uses)
            if cast.attr("DstT") in self.halves and not (is_boundary or self._is_fetched(cast)):
                cast.set_attr("DstT", "float32")
                self.context.applied(cast, "drop a cast to 16 bits")
        for cast in casts:
            cast.set_attr("SrcT", (cast.inputs[0].dtype or "").removesuffix("_ref"))
        cast_inputs((n, slot, dtype) for (n, slot), dtype in wanted.items() if n.op != "Cast")
        for cast in casts:
            if cast.attr("SrcT") == cast.attr("DstT"):
                _drop_cast(cast)

    def _widen_node(self, node: Node) -> None:
        if node.extra is not None:  # Its full type may name the old dtype.
            node.extra = type(node.extra)(
                experimental_debug_info=node.extra.experimental_debug_info
            )
        if node.op in self.program.functions:
            node.forget_dtypes()
        if not self.mentions_half(node):
            return
        before, old_attrs = node.output().dtype, dict(node.attrs)
        for name, attr in old_attrs.items():
            copy = type(attr)()
            if attr.type or attr.list.type:
                copy.CopyFrom(attr)
                if attr.type:
                    copy.type = self._wide(attr.type)
                else:
                    copy.list.type[:] = map(self._wide, attr.list.type)
                node.set_attr(name, copy)
        if node.op == "Const":
            node.set_attr("value", node.attr("value").astype(np.float32))
        if (function := calls.callee(self.program, node)) is not None:
            for name, ends in (("Tin", function.arguments), ("Tout", function.results)):
                if node.op in op_kinds.CALLS:
                    node.set_attr(name, list(map(interface.declared_dtype, ends)))
        elif node.op not in INTERFACE_OPS:
            self.context.applied(node, f"run {node.op} in float32")
        if self._is_fetched(node) and before and before != node.output().dtype:
            keep_fetched_type(node, before)

    def _wide(self, enum: int) -> int:
        return types.dtype_enum("float32") if enum in self.enums else enum

    def _widen_interface(self, function: Graph, kept: set[Node]) -> None:
        wide = dict.fromkeys(self.halves, "float32")
        for end in {*function.arguments, *function.results} - kept:
            dtype = interface.declared_dtype(end)
            owns_content = self.owns_variables or dtype != "resource"
            interface.retype(end, wide.get(dtype, dtype), wide if owns_content else None)
            for spec in exported_specs(self.program, end) if function in self.gradients else ():
                spec.dtype = self._wide(spec.dtype)

    def _widen_variables(self) -> None:
        weights = self.program.weights
        for key in weights.keys():  # noqa: SIM118 (Weights is not a dict)
            if weights.dtype(key) in self.halves:
                weights[key] = weights[key].astype(np.float32)
                self.context.baked_weights()
        for saved in self.program.meta.object_graph_def.nodes:
            if saved.HasField("variable"):
                saved.variable.dtype = self._wide(saved.variable.dtype)


def _drop_cast(cast: Node) -> None:
    graph = cast.graph
    has_role = cast.name in graph.pinned or cast.control_inputs or graph.control_outputs(cast)
    if has_role:
        dtype = cast.attr("DstT")
        cast.attrs = {name: attr for name, attr in cast.attrs.items() if name.startswith("_")}
        graph.change_op(cast, "Identity")
        cast.set_attr("T", dtype)
    else:
        graph.redirect(cast.output(), cast.inputs[0])
        graph.remove(cast)
