"""Looks at what a call would run, before running it."""

import itertools
from collections.abc import Iterator

from graphopt.analysis import op_kinds
from graphopt.analysis.calls import CallGraph
from graphopt.analysis.effects import Effect, Effects
from graphopt.analysis.platforms import CALL_MODULE, is_foreign
from graphopt.errors import InputError, UnrunnableError
from graphopt.ir import Node, Program, Signature, attrs
from graphopt.ir.node import INTERFACE_OPS
from graphopt.ir.traversal import ancestors
from graphopt.limits import MAX_CONSTANT_BYTES, MIB
from graphopt.tfapi.registries import registered_op
from graphopt.workers.conditions import device

_OUTSIDE_EFFECTS = op_kinds.ops(
    "WriteFile Save SaveV2 SaveSlices MergeV2Checkpoints PyFunc PyFuncStateless EagerPyFunc Abort "
    "CreateSummaryFileWriter CreateSummaryDbWriter DatasetToTFRecord ExperimentalDatasetToTFRecord "
    "SaveDataset SaveDatasetV2 SnapshotDataset SnapshotDatasetV2 DistributedSave CacheDataset "
    "CacheDatasetV2 DebugIdentity DebugIdentityV2 DebugIdentityV3 DebugNanCount "
    "DebugNumericSummary DataServiceDataset DataServiceDatasetV2 DataServiceDatasetV3 "
    "DataServiceDatasetV4 RegisterDataset RegisterDatasetV2 SqlDataset RpcServer RpcClient"
)
_BLOCKING = ("QueueDequeue", "ReaderRead", "BarrierTakeMany", "Unstage")
_CHECKS = op_kinds.ops("Assert CheckNumerics CheckNumericsV2 Print PrintV2")


def nodes_run(program: Program, signature: Signature) -> Iterator[Node]:
    """What loading the model and calling the signature may run."""
    calls = CallGraph(program)
    setup = [name for step in signature.setup for name in step]
    loading = program.main_nodes(program.meta.saver_def.restore_op_name, *setup)
    main = [*calls.signature_nodes(signature), *ancestors([*program.init_nodes, *loading])]
    yield from main
    # The TF2 loader runs a resource's own functions, whatever the main graph says.
    objects = program.meta.object_graph_def.nodes
    resource_functions = [
        program.functions[name]
        for saved in objects
        if saved.HasField("resource")
        for child in saved.children
        if child.local_name in ("_create_resource", "_initialize", "_destroy_resource")
        for name in objects[child.node_id].function.concrete_functions
        if name in program.functions
    ]
    for function in {**calls.functions_of(main), **calls.below(resource_functions)}:
        yield from function


def check_runnable(program: Program, signature: Signature, allow_side_effects: bool) -> None:
    if not signature.outputs:
        raise UnrunnableError("The graph has no output to fetch. Name one with --outputs.")
    for node in nodes_run(program, signature):
        if node.op == CALL_MODULE and is_foreign(node, device()):
            raise InputError(
                f"JAX has exported the model for {', '.join(node.attr('platforms'))} only, so it "
                "does not run here. Translate it first, with `graphopt rewrite --pass no-xla`."
            )
        if not allow_side_effects and acts_outside(node):
            raise UnrunnableError(
                f"Running the model would run {node.op} ({node.name}), which writes files or "
                "calls Python. Permit that with --allow-side-effects."
            )
        if node.op.startswith(_BLOCKING):
            raise UnrunnableError(
                f"{node.name} ({node.op}) would wait for ever on an empty queue. Feed its outputs "
                "with --inputs."
            )
        if node.op == "Const" and "value" in node.attrs:
            size = attrs.tensor_bytes(node.attrs["value"].tensor)
            if size > MAX_CONSTANT_BYTES:
                raise UnrunnableError(
                    f"The constant {node.name} expands to {size // MIB} MiB, over the limit of "
                    f"{MAX_CONSTANT_BYTES // MIB} MiB. Store it as a variable."
                )
    _check_registered(program)


def keeps_state(program: Program, signature: Signature) -> bool:
    """Whether one call may change what the next one gives."""
    calls, effects = CallGraph(program), Effects(program)
    main = calls.signature_nodes(signature)
    return any(
        node.op in op_kinds.RANDOM or (effects.of(node) is Effect.WRITES and node.op not in _CHECKS)
        for node in itertools.chain(main, *calls.functions_of(main))
        if not calls.referenced(node)
    )


def acts_outside(node: Node) -> bool:
    if node.op == "PrintV2":
        return bool(node.attr("output_stream").startswith("file://"))
    return node.op in _OUTSIDE_EFFECTS


def _check_registered(program: Program) -> None:
    known = INTERFACE_OPS | program.functions.keys() | program.opaque_functions.keys()
    for graph in program.graphs if program.object_graph is not None else [program.main]:
        for op in graph.op_types:
            if op not in known and registered_op(op) is None:
                raise UnrunnableError(
                    f"The op {op} is not registered, so the model cannot run. Register it with "
                    "--load-library FILE or --import MODULE."
                )
