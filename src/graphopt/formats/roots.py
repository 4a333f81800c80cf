"""Finds the main graph's nodes that loaders and users reach by name."""

from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches

from google.protobuf import empty_pb2, unknown_fields
from google.protobuf.message import DecodeError

from graphopt.analysis.op_kinds import PLACEHOLDERS
from graphopt.errors import InputError
from graphopt.ir import Graph, Program
from graphopt.ir.custom_gradients import captured_values
from graphopt.tfapi.lazy import Proto

_MAX_MESSAGE_DEPTH = 32


def pin_roots(program: Program, inputs: Sequence[str] = (), outputs: Sequence[str] = ()) -> None:
    """`inputs` and `outputs` are the tensors that the user feeds and fetches."""
    main, meta = program.main, program.meta
    signatures = program.signatures.values()
    fed = [node.name for node in main.find(*PLACEHOLDERS)]
    fed += [ref.tensor for signature in signatures for ref in signature.inputs.values()]
    fed += [meta.saver_def.filename_tensor_name, *program.asset_tensors]
    if not signatures:
        _check_exist(main, inputs, "input")
        fed += inputs
        program.requested_inputs = tuple(inputs)
    elif outputs:
        raise InputError(
            "--outputs is for a graph without signatures. To make this model return those "
            f"tensors, use `rewrite` or `export` with --pass cut:outputs={'+'.join(outputs)}."
        )
    _check_exist(main, outputs, "output")
    program.requested_outputs = tuple(outputs)

    fetched = [ref.tensor for signature in signatures for ref in signature.outputs.values()]
    _check_exist(main, fetched, "signature output")
    fetched += outputs
    if not signatures and not outputs:
        fetched += [node.name for node in main if not main.successor_count(node)]
    fetched += [meta.saver_def.save_tensor_name, meta.saver_def.restore_op_name]
    fetched += [i.name for proto in meta.signature_def.values() for i in proto.outputs.values()]
    for collection in meta.collection_def.values():
        fetched += collection.node_list.value
        for blob in collection.bytes_list.value:
            fetched += _strings_in(blob)
    fetched += [node.constant.operation for node in meta.object_graph_def.nodes]

    main.fed = {node.name for node in program.main_nodes(*fed)}
    main.pinned = main.fed | {node.name for node in program.main_nodes(*fetched)}
    for value in captured_values(program):
        value.node.graph.pinned.add(value.node.name)


def _check_exist(graph: Graph, tensors: Iterable[str], role: str) -> None:
    for tensor in tensors:
        name, colon, port = tensor.partition(":")
        if name not in graph:
            close = get_close_matches(name, [node.name for node in graph], n=3)
            ends = [
                node.name
                for node in graph
                if (node.op in PLACEHOLDERS if role == "input" else not graph.successor_count(node))
            ]
            raise InputError(
                f"The graph has no {role} named {tensor}. Try: {', '.join(close or ends[:8])}."
            )
        dtypes = graph[name].output_dtypes
        if colon and not (port.isdecimal() and (dtypes is None or int(port) < max(len(dtypes), 1))):
            raise InputError(f"Node {name} has no output {port}. Name it as {name} or {name}:0.")


def _strings_in(blob: bytes, depth: int = 0) -> Iterator[str]:
    """Every string in a serialised message of unknown type, such as a loop context."""
    yield blob.decode("utf-8", "replace")
    try:
        fields: Proto = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(blob))
    except DecodeError:
        return
    for field in fields:
        if isinstance(field.data, bytes) and depth < _MAX_MESSAGE_DEPTH:
            yield from _strings_in(field.data, depth + 1)
