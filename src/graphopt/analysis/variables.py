"""Which checkpoint entry each variable is restored from."""

from collections.abc import Iterator
from functools import cached_property

from graphopt.analysis import calls, op_kinds
from graphopt.ir import Graph, Node, Program, Value
from graphopt.ir.traversal import ancestors, behind_identities
from graphopt.ir.weights import OBJECT_GRAPH_KEY
from graphopt.tfapi.lazy import trackable_pb2


class Variables:
    def __init__(self, program: Program) -> None:
        self._program = program

    @cached_property
    def keys(self) -> dict[Node, str]:
        """For the variable nodes of the main graph. A partitioned variable has none."""
        program = self._program
        restore = ancestors(program.main_nodes(program.meta.saver_def.restore_op_name))
        return {
            target.node: key
            for target, key in self._restored(list(restore), ())
            if target.node.op in op_kinds.VARIABLES and key in program.weights
        }

    def is_unsaved(self, holder: Node) -> bool:
        """Whether it is none of the `keys`. Two handles of one shared name are one variable."""
        return holder not in self.keys and _shared_name(holder) not in self._shared_names

    @cached_property
    def _shared_names(self) -> set[str]:
        return set(map(_shared_name, self.keys))

    @cached_property
    def object_keys(self) -> dict[int, str]:
        """For the variables of a TF2 object graph, by their position in it."""
        program = self._program
        if program.object_graph is None or OBJECT_GRAPH_KEY not in program.weights:
            return {}
        stored = program.weights[OBJECT_GRAPH_KEY].item()
        tracked = trackable_pb2.TrackableObjectGraph.FromString(stored).nodes
        return {
            index: attribute.checkpoint_key
            for index, (saved, node) in enumerate(
                zip(program.object_graph.nodes, tracked, strict=False)
            )
            if saved.HasField("variable")
            for attribute in node.attributes
            if attribute.name == "VARIABLE_VALUE" and attribute.checkpoint_key in program.weights
        }

    def bound_objects(self, function: Graph) -> dict[Node, int]:
        """The object that the TF2 loader passes for each captured argument of the function."""
        exported = self._program.meta.object_graph_def.concrete_functions
        bound = list(exported[function.name].bound_inputs) if function.name in exported else []
        return dict(zip(reversed(function.arguments), reversed(bound), strict=False))

    def _restored(self, nodes: list[Node], open_: tuple[Graph, ...]) -> Iterator[tuple[Value, str]]:
        for node in nodes:
            if node.op in ("Assign", "AssignVariableOp"):
                target, source = node.inputs
                if (key := _restored_key(behind_identities(source))) is not None:
                    yield behind_identities(target), key
            elif (function := calls.callee(self._program, node)) and function not in open_:
                passed = dict(zip(function.arguments, node.inputs, strict=False))
                for target, key in self._restored(list(function), (*open_, function)):
                    if target.node in passed:
                        yield behind_identities(passed[target.node]), key


def _shared_name(holder: Node) -> str:
    return str(holder.attr("shared_name") or holder.name)


def _restored_key(value: Value) -> str | None:
    if value.node.op != "RestoreV2":
        return None
    _, names, slices = (source.node for source in value.node.inputs)
    if names.op != "Const" or slices.op != "Const":
        return None
    if _string_at(slices, value.port):
        return None
    return _string_at(names, value.port)


def _string_at(const: Node, index: int) -> str:
    # Decoding the whole list for each of a thousand variables would be quadratic.
    strings = const.attrs["value"].tensor.string_val
    return strings[min(index, len(strings) - 1)].decode(errors="replace") if strings else ""
