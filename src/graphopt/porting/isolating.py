"""Keeps a program down to what its one signature computes."""

from collections.abc import Mapping

from graphopt.analysis.entry_points import DEFAULT_SIGNATURE, select_signature
from graphopt.analysis.fact import merged_shape
from graphopt.analysis.facts import Facts
from graphopt.ir import (
    Graph,
    Node,
    Program,
    Shape,
    Signature,
    TensorRef,
    Value,
    interface,
)
from graphopt.ir.recorded import record_shapes
from graphopt.ir.signature import node_name_for
from graphopt.porting.pruning import prune_interfaces
from graphopt.rewriting.cleanup import keep_only

_KEPT_ATTRIBUTES = ("_output_shapes",)
_SCALARS_HAVE_SHAPES = 22
"""The first GraphDef version in which a placeholder's empty shape means a scalar."""


def isolate(program: Program, signature: Signature, shapes: Mapping[str, Shape]) -> None:
    """Drop all else, and give the inputs and outputs nodes that are named after their keys."""
    main, meta, facts = program.main, program.meta, Facts(program)
    declared = {
        key: merged_shape(facts.of(main.value(ref.tensor)).shape, ref.shape)
        for key, ref in signature.inputs.items()
    }
    for field in ("object_graph_def", "signature_def", "collection_def", "asset_file_def"):
        meta.ClearField(field)
    meta.graph_def.library.ClearField("registered_gradients")
    if not any(graph.find("SymbolicGradient") for graph in program.graphs):
        meta.graph_def.library.ClearField("gradient")
    versions = meta.graph_def.versions
    versions.producer = max(versions.producer, _SCALARS_HAVE_SHAPES)
    meta.meta_info_def.tags[:] = ["serve"]
    program.requested_inputs = program.requested_outputs = ()

    ends: dict[tuple[str, str], Node] = {}
    sources = {key: main.value(ref.tensor) for key, ref in signature.inputs.items()}
    for key, ref in signature.outputs.items():
        dtype = ref.dtype.removesuffix("_ref")
        ends["outputs", key] = main.add("Identity", "out", [main.value(ref.tensor)], {"T": dtype})
    # Where two keys name one tensor, a Session takes the later feed.
    for key, ref in reversed(list(signature.inputs.items())):
        shape = merged_shape(shapes.get(key), declared[key])
        node = main.add("Placeholder", "in", attrs={"dtype": ref.dtype, "shape": shape})
        main.redirect(sources[key], node.output())
        ends["inputs", key] = node
    named: set[Node] = set()
    refs: dict[str, dict[str, TensorRef]] = {"inputs": {}, "outputs": {}}
    for (side, key), node in sorted(ends.items()):
        name = node_name_for(key)
        if name in main and main[name] not in named:
            main.rename(main[name], f"{name}/original")
        main.rename(node, name)
        named.add(node)
        refs[side][key] = TensorRef(f"{node.name}:0", node.output().dtype or "", node.attr("shape"))
    program.declare(Signature(signature.name or DEFAULT_SIGNATURE, refs["inputs"], refs["outputs"]))
    main.pinned = {node.name for node in named}
    main.fed = {node.name for node in named if node.op == "Placeholder"}
    drop_unused(program)
    for graph in program.graphs:
        drop_annotations(graph)


def drop_annotations(graph: Graph) -> None:
    """Devices, XLA tags, custom gradients and whatever else keeps a call from being inlined."""
    for node in graph:
        node.device, node.extra = "", None
        node.attrs = {k: a for k, a in node.attrs.items() if k[0] != "_" or k in _KEPT_ATTRIBUTES}
    for node in graph.find("StopGradient", "PreventGradient", "Snapshot", "CheckNumerics"):
        node.drop_attrs("message")
        graph.change_op(node, "Identity")
    for node in graph.find("PlaceholderWithDefault"):
        node.attrs = {"T": node.attrs["dtype"]}
        graph.change_op(node, "Identity")
    for node in graph.find("IdentityN"):
        graph.hand_over_reads(node, dict(enumerate(node.inputs)))
    interface.forget_attributes(graph)


def tidy(program: Program) -> None:
    """Remove what the outputs no longer need, down to the variables of loops."""
    drop_unused(program)
    while prune_interfaces(program):
        drop_unused(program)


def record_known_shapes(program: Program) -> None:
    """Write the known shapes where converters look for them."""
    facts = Facts(program)

    def shape_of(value: Value) -> Shape:
        recorded = value.node.attr("_output_shapes") or ()
        shape = facts.of(value).shape
        return merged_shape(shape, recorded[value.port]) if value.port < len(recorded) else shape

    record_shapes(program, {node: list(map(shape_of, node.outputs)) for node in program.nodes})


def end_nodes(program: Program) -> list[Node]:
    return program.main_nodes(*(ref.tensor for ref in select_signature(program).refs))


def drop_unused(program: Program) -> None:
    keep_only(program, end_nodes(program))
