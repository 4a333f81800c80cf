"""Pins or changes the shapes of a signature's inputs."""

from graphopt.analysis import calls, op_kinds
from graphopt.errors import InputError
from graphopt.ir import Graph, Node, Shape, Value, types
from graphopt.ir.interface import declare_argument_shape
from graphopt.ir.recorded import declare_exported_shape, record_shapes
from graphopt.ir.signature import find_input, parse_shape
from graphopt.ir.traversal import descendants
from graphopt.rewriting import PassContext, Place, register_pass
from graphopt.rewriting.specialising import own_copies_below

# Ops whose shape function refuses operands only when the kernel would too.
_PARTICULAR = (
    op_kinds.BINARY
    | op_kinds.PRODUCTS
    | op_kinds.ALL_CONVOLUTIONS
    | op_kinds.ops("BiasAdd ConcatV2 MaxPool AvgPool FusedBatchNorm FusedBatchNormV3 Transpose")
)


@register_pass("fix-shapes", changes_signature=True, place=Place("open"))
def fix_shapes(context: PassContext, **shapes: str) -> None:
    """Give the signature's inputs the shapes from --shape, or from options such as
    images=1,224,224,3, and propagate them."""
    program, signature = context.program, context.signature
    given = {**context.settings.shapes, **{k: parse_shape(text) for k, text in shapes.items()}}
    if not given:
        example = next(iter(signature.inputs), "NAME")
        raise InputError(f"fix-shapes needs a shape. Add, for example, --shape {example}=1,224.")
    wanted = {
        program.main.value(signature.inputs[find_input(signature, name)].tensor): shape
        for name, shape in given.items()
    }
    changes = {v: shape for v, shape in wanted.items() if context.facts.of(v).shape != shape}
    if not changes:
        return
    only_narrows = all(_narrows(context.facts.of(v).shape, shape) for v, shape in changes.items())
    affected = list(descendants(value.node for value in changes))
    for value, shape in changes.items():
        _set_placeholder(context, value, shape)
    entries = _exported_calls(context, affected)
    functions = _private_functions(context, affected, entries)
    nodes = [*affected, *(node for function in functions for node in function)]
    if not only_narrows:
        _forget_shapes(nodes)
    for call, function in entries.items():
        _declare_entry(context, call, function, changes)
    facts = context.facts
    found = {node: [facts.of(value).shape for value in node.outputs] for node in nodes}
    for node, new in found.items():
        if node.op == "Reshape":
            _check_reshape(node, facts.of(node.inputs[0]).shape, new[0])
        if node.op in _PARTICULAR:
            _check_operands(context, node)
    record_shapes(program, found)
    for call, function in entries.items():
        for result, returned in zip(function.results, found[call], strict=True):
            declare_exported_shape(program, result, returned)


def _narrows(old: Shape, new: tuple[int | None, ...]) -> bool:
    return old is None or types.common_shape(old, new) == old


def _set_placeholder(context: PassContext, value: Value, shape: Shape) -> None:
    node = value.node
    if node.op not in ("Placeholder", "PlaceholderV2"):
        raise InputError(
            f"The input {node.name} is a {node.op}, whose shape follows from its own inputs. "
            "Fix the shapes of placeholders only."
        )
    node.set_attr("shape", shape)
    context.applied(node, f"set shape {types.format_shape(shape)}")


def _exported_calls(context: PassContext, nodes: list[Node]) -> dict[Node, Graph]:
    """The TF2 loader ignores the main graph, and enters at the functions that these call."""
    if context.program.object_graph is None:
        return {}
    return {node: f for node in nodes if (f := calls.callee(context.program, node)) is not None}


def _private_functions(
    context: PassContext, roots: list[Node], entries: dict[Node, Graph]
) -> list[Graph]:
    """Copy each function below the roots, since its other callers keep their shapes."""
    pending = [node for node in roots if node not in entries]
    pending += [n for f in entries.values() for n in calls.call_sites(context.program, f)]
    return [*entries.values(), *own_copies_below(context, pending)]


def _forget_shapes(nodes: list[Node]) -> None:
    for node in nodes:
        if node.op not in op_kinds.PLACEHOLDERS:
            node.drop_attrs("_output_shapes")
        if node.op in op_kinds.LOOPS | op_kinds.BRANCHES:
            node.set_attr("output_shapes", [None] * len(node.outputs))


def _declare_entry(
    context: PassContext, call: Node, function: Graph, changes: dict[Value, tuple[int | None, ...]]
) -> None:
    shapes = {slot: changes[value] for slot, value in enumerate(call.inputs) if value in changes}
    for slot, shape in shapes.items():
        declare_argument_shape(function, slot, shape)
        if not declare_exported_shape(context.program, function.arguments[slot], shape):
            raise InputError("fix-shapes cannot change a signature with sparse or ragged inputs.")


def _check_operands(context: PassContext, node: Node) -> None:
    operands = [context.facts.of(value) for value in node.inputs]
    if not context.facts.inference.accepts(node, operands):
        shapes = ", ".join(types.format_shape(fact.shape) for fact in operands)
        raise InputError(
            f"With that shape, the {node.op} {node.name} gets {shapes}, which it does not accept. "
            "Change only sizes that the weights do not depend on."
        )


def _check_reshape(node: Node, before: Shape, after: Shape) -> None:
    counts = types.element_count(before), types.element_count(after)
    if None not in counts and counts[0] != counts[1]:
        raise InputError(
            f"The graph hard-codes a size: {node.name} reshapes {types.format_shape(before)} to "
            f"{types.format_shape(after)}. Keep that size, or export the model again."
        )
