"""Nodes, and the values that flow between them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from graphopt.ir import attrs, types
from graphopt.tfapi.lazy import Proto

if TYPE_CHECKING:
    from graphopt.ir.graph import Graph

# A function's interface is made of nodes too, so that edges record every reader.
ARGUMENT = "_Argument"
RESULT = "_Result"
CONTROL_RESULT = "_ControlResult"
INTERFACE_OPS = frozenset({ARGUMENT, RESULT, CONTROL_RESULT})


class Value(NamedTuple):
    """One output of a node."""

    node: Node
    port: int = 0

    @property
    def name(self) -> str:
        return f"{self.node.name}:{self.port}"

    @property
    def readers(self) -> list[Node]:
        return [node for node, _ in self.node.graph.uses(self)]

    @property
    def dtype(self) -> str | None:
        """None when the op is not registered."""
        dtypes = self.node.output_dtypes
        return dtypes[self.port] if dtypes and self.port < len(dtypes) else None


class Node:
    """An op. Its wiring lives in the graph's edges alone.

    The AttrValue protos in `attrs` are shared between copies of a model: replace them with
    `set_attr`, never change them in place.
    """

    __slots__ = ("_dtypes", "attrs", "device", "extra", "graph", "name", "op", "port_names")

    def __init__(self, graph: Graph, name: str, op: str, device: str = "") -> None:
        self.graph = graph
        self.name = name
        self.op = op
        self.device = device
        self.attrs: dict[str, Proto] = {}
        # The NodeDef's other fields, such as debug info, where it has any.
        self.extra: Proto | None = None
        # How a function body spells the outputs of an op that has no definition.
        self.port_names: list[str] | None = None
        self._dtypes: list[str] | None = None

    def __repr__(self) -> str:
        return f"<{self.op} {self.name}>"

    @property
    def op_def(self) -> Proto | None:
        return self.graph.op_def(self.op)

    @property
    def inputs(self) -> list[Value]:
        return self.graph.inputs(self)

    @property
    def control_inputs(self) -> list[Node]:
        return self.graph.control_inputs(self)

    @property
    def outputs(self) -> list[Value]:
        return [Value(self, port) for port in range(len(self.output_dtypes or ()))]

    def output(self, port: int = 0) -> Value:
        return Value(self, port)

    def attr(self, name: str, default: Any = None) -> Any:
        """The attribute as a Python value, with the op's default where the file left it out."""
        if name in self.attrs:
            return attrs.decode(self.attrs[name])
        declared = self._declared(name)
        if declared is not None and declared.HasField("default_value"):
            return attrs.decode(declared.default_value)
        return default

    def pick(self, *names: str) -> dict[str, Any]:
        return {name: self.attr(name) for name in names}

    def set_attr(self, name: str, value: Any, kind: str | None = None) -> None:
        declared = self._declared(name)
        self.attrs[name] = attrs.encode(value, declared.type if declared else kind)
        self.forget_dtypes()

    def drop_attrs(self, *names: str) -> None:
        for name in self.attrs.keys() & names:
            del self.attrs[name]
            self.forget_dtypes()

    def forget_dtypes(self) -> None:
        """For a node whose op is a function, after that function's signature changed."""
        self._dtypes = None
        self.graph.edits.count += 1

    def _declared(self, name: str) -> Proto | None:
        op_def = None if name.startswith("_") else self.op_def
        return next((a for a in op_def.attr if a.name == name), None) if op_def else None

    def arg_dtypes(self, arg: Proto) -> list[str]:
        """The dtypes of the tensors that one input or output of the OpDef stands for."""
        if arg.type_list_attr:
            dtypes = self.attr(arg.type_list_attr) or []
        else:
            one = self.attr(arg.type_attr) if arg.type_attr else types.dtype_name(arg.type)
            count = (self.attr(arg.number_attr) or 0) if arg.number_attr else 1
            dtypes = [one or "invalid"] * count
        return [f"{dtype}_ref" for dtype in dtypes] if arg.is_ref else dtypes

    def arg_count(self, arg: Proto) -> int:
        return len(self.arg_dtypes(arg)) if arg.number_attr or arg.type_list_attr else 1

    @property
    def output_dtypes(self) -> list[str] | None:
        """None when the op is not registered."""
        if self._dtypes is None:
            if self.op in INTERFACE_OPS:
                self._dtypes = [self.attr("T")] if self.op == ARGUMENT else []
            elif (op_def := self.op_def) is not None:
                self._dtypes = [d for arg in op_def.output_arg for d in self.arg_dtypes(arg)]
        return self._dtypes
