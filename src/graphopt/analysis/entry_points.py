"""The signature to run: a stored one, or one worked out for a bare graph."""

from collections.abc import Iterable

from graphopt.analysis import op_kinds
from graphopt.analysis.effects import Effect
from graphopt.analysis.facts import Facts
from graphopt.analysis.frames import v1_nesting
from graphopt.errors import InputError
from graphopt.ir import Node, Program, Signature, TensorRef, Value, types
from graphopt.ir.traversal import ancestors, descendants

DEFAULT_SIGNATURE = "serving_default"
_INITIALISERS = op_kinds.ops(
    "Assign AssignVariableOp InitializeTable InitializeTableV2 InitializeTableFromTextFile "
    "InitializeTableFromTextFileV2 LookupTableImport LookupTableImportV2"
)
_CHECKPOINT_OPS = op_kinds.ops("Save SaveV2 SaveSlices Restore RestoreV2 RestoreSlice")
_NOT_INITIAL = _CHECKPOINT_OPS | {"Placeholder", "PlaceholderV2"}


def select_signature(program: Program, name: str | None = None) -> Signature:
    signatures = program.signatures
    if name is not None and name not in signatures:
        choice = f"Choose from: {', '.join(signatures)}." if signatures else "Use --outputs."
        raise InputError(f"The model has no signature named {name}. {choice}")
    if not signatures:
        return _graph_signature(program)
    return signatures[
        name or (DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in signatures else min(signatures))
    ]


def signature_values(program: Program, refs: Iterable[TensorRef]) -> list[Value]:
    return [program.main.value(ref.tensor) for ref in refs if ref.node_name in program.main]


def _graph_signature(program: Program) -> Signature:
    main, facts = program.main, Facts(program)
    requested = [main.value(name) for name in program.requested_outputs]
    setup = [v.node for v in requested if v.node.output_dtypes == [] or v.node.op in _INITIALISERS]
    fetched = [value for value in requested if value.node not in setup] or _leaves(facts)
    given = [main.value(name) for name in program.requested_inputs]
    live = ancestors([value.node for value in fetched], {value.node.name for value in given})
    fed = given + [
        node.output()
        for node in main.find("Placeholder", "PlaceholderV2")
        if node in live and node.output() not in given
    ]

    def refs(values: list[Value], shaped: bool) -> dict[str, TensorRef]:
        return {
            value.name.removesuffix(":0"): TensorRef(
                value.name,
                (value.dtype or "invalid").removesuffix("_ref"),
                facts.of(value).shape if shaped else None,
            )
            for value in values
        }

    steps = [[node.name for node in _initialisers(live)], *([node.name] for node in setup)]
    return Signature("", refs(fed, True), refs(fetched, False), tuple(tuple(s) for s in steps if s))


def _leaves(facts: Facts) -> list[Value]:
    """What nothing reads, a Session can fetch, and does not exist just to change state."""
    program = facts.program
    if returned := program.main.find("_Retval"):
        return [node.inputs[0] for node in returned]
    saving = program.main_nodes(program.meta.saver_def.save_tensor_name)
    saver = descendants([*saving, *program.main.find(*_CHECKPOINT_OPS)])
    nesting = v1_nesting(program.main)
    leaves = [
        node
        for node in program.main
        if not program.main.successor_count(node) and not nesting[node] and node not in saver
        if facts.effects.of(node) is not Effect.WRITES
        or any(program.referenced_functions(node))
        or node.op_def is None
    ]
    computed = [n for n in leaves if n.op not in op_kinds.PLACEHOLDERS | op_kinds.VARIABLES]
    return [
        value
        for node in computed or leaves
        for value in (node.outputs if node.output_dtypes is not None else [node.output()])
        if value.dtype not in types.HANDLES and not (value.port and "BatchNorm" in node.op)
    ]


def _initialisers(live: dict[Node, None]) -> list[Node]:
    """For each live variable or table, the first op that fills it from the graph alone."""
    found = []
    for holder in live:
        if holder.op in op_kinds.VARIABLES or "HashTable" in holder.op:
            for writer, slot in holder.graph.uses(holder.output()):
                if slot == 0 and writer.op in _INITIALISERS:
                    needed = ancestors(value.node for value in writer.inputs[1:])
                    if holder not in needed and not any(n.op in _NOT_INITIAL for n in needed):
                        found.append(writer)
                        break
    return found
