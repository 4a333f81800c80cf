"""Gives a signature other inputs and outputs, in whichever way its format stores them.

Surgery happens in the main graph, which is all that a Session runs. For `tf.saved_model.load`,
the signature's part of the main graph then becomes a function again.
"""

from collections.abc import Container, Mapping

from graphopt.analysis.entry_points import select_signature
from graphopt.analysis.fact import merged_shape
from graphopt.analysis.facts import Facts
from graphopt.analysis.op_kinds import PLACEHOLDERS
from graphopt.errors import InputError
from graphopt.ir import Node, Shape, Signature, TensorRef, Value
from graphopt.ir.signature import components, node_name_for
from graphopt.passes.surgery import objects
from graphopt.rewriting import PassContext
from graphopt.tfapi.lazy import Proto

Ends = Mapping[str, Value]
"""By key."""


class SignatureEditor:
    def __init__(self, context: PassContext) -> None:
        self._context, self.program = context, context.program
        self.before = context.signature
        self.inputs, self.outputs = (
            {key: self.program.main.value(ref.tensor) for key, ref in refs.items()}
            for refs in (self.before.inputs, self.before.outputs)
        )
        self._captures = objects.captures(self.program)

    def shape(self, value: Value) -> Shape:
        """The most that the graph, its records and the signature say."""
        shape, main = self._context.facts.of(value).shape, self.program.main
        if value.node.name in main.fed and value.node.op not in PLACEHOLDERS:
            # A Session takes only feeds of the shape that the tensor would have had.
            main.fed.remove(value.node.name)
            shape = Facts(self.program).of(value).shape
            main.fed.add(value.node.name)
        recorded = (value.node.attr("_output_shapes") or ())[value.port : value.port + 1]
        declared = [ref.shape for ref in self.before.refs if ref.tensor == value.name]
        for known in (*declared, *recorded):
            shape = merged_shape(shape, known)
        return shape

    def placeholder(self, key: str, dtype: str | None, shape: Shape) -> Value:
        main, attrs = self.program.main, {"dtype": _plain(dtype), "shape": shape}
        node = main.add("Placeholder", node_name_for(f"{self.before.name}_{key}"), attrs=attrs)
        main.fed.add(node.name)
        return node.output()

    def tap(self, value: Value) -> Node:
        """A reader that follows the value through edits."""
        if value.dtype is None:
            raise InputError(
                f"The op {value.node.op} is not registered, so {value.name} has no known type. "
                "Register it with --load-library FILE, or name other outputs with --outputs."
            )
        attrs = {"T": _plain(value.dtype)}
        node = self.program.main.add("Identity", f"{value.node.name}/tap", [value], attrs)
        node.set_attr("_output_shapes", [self.shape(value)], "list(shape)")
        return node

    def release_outputs(self) -> dict[str, Node]:
        """Taps in place of the outputs, whose nodes may then go."""
        taps = {key: self.tap(value) for key, value in self.outputs.items()}
        ends = {value.node.name for value in self.outputs.values()}
        self.program.main.pinned -= ends - self.program.main.fed
        return taps

    def declare(self, inputs: Ends, outputs: Ends) -> Signature:
        program, name = self.program, self.before.name
        shapes = {value: self.shape(value) for value in (*inputs.values(), *outputs.values())}
        if not program.signatures:
            return self._name_ends(inputs, outputs)
        stored = program.meta.signature_def[name]
        earlier = type(stored)()
        earlier.CopyFrom(stored)
        if program.object_graph is not None:
            self._check_plain(outputs)
            called = objects.export(self._context, name, inputs, outputs, self._captures)
            shapes |= {called[key]: shapes[value] for key, value in outputs.items()}
            outputs = called
        first, second = (
            {key: TensorRef(v.name, _plain(v.dtype), shapes[v]) for key, v in ends.items()}
            for ends in (inputs, outputs)
        )
        program.declare(Signature(name, first, second))
        _restore_composites(earlier, stored)
        if (inputs.keys(), outputs.keys()) == (self.inputs.keys(), self.outputs.keys()):
            stored.method_name = earlier.method_name
        program.main.fed |= {value.node.name for value in inputs.values()}
        program.main.pinned |= {value.node.name for value in (*inputs.values(), *outputs.values())}
        return program.signatures[name]

    def _check_plain(self, outputs: Ends) -> None:
        for key, info in self.program.meta.signature_def[self.before.name].outputs.items():
            if not info.name and any(each.startswith(f"{key}/") for each in outputs):
                raise InputError(
                    f"The output {key} is sparse or ragged, and a changed signature of a TF2 model "
                    "cannot return that. Name the tensors to return with --pass cut:outputs=A+B."
                )

    def _name_ends(self, inputs: Ends, outputs: Ends) -> Signature:
        """A bare graph's keys are the names of its nodes."""
        program, main = self.program, self.program.main
        ends: dict[str, Node] = {}
        for key, value in inputs.items():
            if _key_of(value) != key:
                ends[key] = self._as_placeholder(key, value)
        for key, value in outputs.items():
            if _key_of(value) != key:
                ends[key] = self.tap(value)
        for key, node in ends.items():
            if node_name_for(key) != key:
                raise InputError(f"A graph's node cannot be named {key}. Try {node_name_for(key)}.")
            if key in main:
                self._rename(main[key], f"{key}_original")
            self._rename(node, key)
        setup = [name for step in self.before.setup for name in step if name in main]
        program.requested_inputs = tuple(inputs)
        program.requested_outputs = (
            *outputs,
            *(n for n in program.requested_outputs if n in setup),
        )
        main.fed |= {node.name for node in program.main_nodes(*inputs)}
        main.pinned |= main.fed | {node.name for node in program.main_nodes(*outputs)}
        return select_signature(program)

    def _as_placeholder(self, key: str, value: Value) -> Node:
        if value.node.op in PLACEHOLDERS:
            return value.node
        fed = self.placeholder(key, value.dtype, self.shape(value))
        self.program.main.redirect(value, fed)
        return fed.node

    def _rename(self, node: Node, name: str) -> None:
        main, old = node.graph, node.name
        main.rename(node, name)
        for names in (main.fed, main.pinned):
            if old in names:
                names.remove(old)
                names.add(node.name)
        for other in main:
            if f"loc:@{old}" in (other.attr("_class") or ()):
                other.drop_attrs("_class")


def free_key(wanted: str, taken: Container[str]) -> str:
    key, number = wanted, 0
    while key in taken:
        number += 1
        key = f"{wanted}_{number}"
    return key


def _plain(dtype: str | None) -> str:
    return (dtype or "invalid").removesuffix("_ref")


def _key_of(value: Value) -> str:
    return value.name.removesuffix(":0")


def _restore_composites(earlier: Proto, stored: Proto) -> None:
    """A sparse or ragged value whose parts are all still there is one entry again."""
    for side in ("inputs", "outputs"):
        infos = getattr(stored, side)
        for info in (each for each in getattr(earlier, side).values() if not each.name):
            parts = {ref.tensor: suffix for suffix, ref in components("", info)}
            found = {
                key: key.removesuffix(parts[each.name])
                for key, each in infos.items()
                if each.name in parts and key.endswith(parts[each.name])
            }
            if len(found) == len(parts) and len(set(found.values())) == 1:
                for key, whole in found.items():
                    del infos[key]
                    infos[whole].CopyFrom(info)
