"""What loading a model leaves in its tables, and in the variables that no checkpoint tells."""

import contextlib
import dataclasses
from typing import NamedTuple

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.analysis.facts import Facts
from graphopt.analysis.input_uses import eventual_uses
from graphopt.errors import InputError, RunError
from graphopt.formats.model import Model
from graphopt.ir import Node, Signature, TensorRef, Value
from graphopt.ir.traversal import ancestors
from graphopt.measure.hosts import Host
from graphopt.measure.safety import check_runnable
from graphopt.measure.subject import stored
from graphopt.rewriting.building import Builder
from graphopt.targets.lowering.tables import Table
from graphopt.targets.tensorflow.loaders import tensorflow_loader

ROUTES = op_kinds.ops("Identity Enter RefEnter")


class Loaded(NamedTuple):
    variables: dict[str, np.ndarray]
    """By the name of their node."""
    tables: dict[str, Table]
    """Those that the signature only reads, by the name of their handle in the main graph."""


def read_loaded(model: Model, signature: Signature, allow_side_effects: bool) -> Loaded:
    """The model is loaded only if it has any. What cannot be read is left out, and then blocks."""
    facts, program = Facts(model.program), model.program
    served = facts.calls.signature_nodes(signature)
    setup = program.main_nodes(*(name for step in signature.setup for name in step))
    loading = ancestors([*program.init_nodes, *setup])
    variables = [
        node
        for node in served
        if node.op in op_kinds.VARIABLES and (node in loading or node not in facts.variables.keys)
    ]
    tables = {
        value: finds[0]
        for node in served
        for value in node.outputs
        if node.op not in ROUTES | op_kinds.VARIABLES and value.dtype in ("resource", "string_ref")
        if (finds := _lookups(facts, value, served))
    }
    found = Loaded({}, {})
    if not variables and not tables:
        return found
    copy = dataclasses.replace(model, programs=[program.copy()], selected=0)
    main, fetches = copy.program.main, dict[str, list[Value]]()
    for node in (main[variable.name] for variable in variables):
        op = "ReadVariableOp" if node.op == "VarHandleOp" else "Identity"
        kind = node.pick("dtype") if node.op == "VarHandleOp" else {}
        fetches[node.name] = [Builder(node).op(op, node.output(), **kind)]
    for value, find in tables.items():
        op = "LookupTableExportV2" if value.dtype == "resource" else "LookupTableExport"
        handle, dtypes = (
            main.value(value.name),
            {"Tkeys": find.attr("Tin"), "Tvalues": find.attr("Tout")},
        )
        fetches[value.name] = Builder(handle.node).node(op, handle, **dtypes).outputs
    calls = {
        name: Signature(
            "", {}, {v.name: TensorRef(v.name, "", None) for v in values}, signature.setup
        )
        for name, values in fetches.items()
    }
    with contextlib.suppress(InputError), stored(copy) as subject:
        for call in calls.values():
            check_runnable(copy.program, call, allow_side_effects)
        with Host().opened(
            tensorflow_loader(subject.path, "plain_session", program.tags)
        ) as runner:
            for name, call in calls.items():
                with contextlib.suppress(RunError):
                    first, *rest = runner.run(call, {}).values()
                    if rest:
                        found.tables[name] = _entries(main.value(name).node, first, rest[0])
                    else:
                        found.variables[name] = first
    return found


def _lookups(facts: Facts, handle: Value, served: dict[Node, None]) -> list[Node]:
    """Empty if the signature does more with the table than read it."""
    functions = facts.calls.functions_of(served)
    users = [
        node
        for node, _ in eventual_uses(facts, handle, ROUTES)
        if node in served or node.graph in functions
        if node.op not in ROUTES | op_kinds.FUNCTIONAL | op_kinds.STRUCTURAL
    ]
    is_fixed = all(node.op in op_kinds.TABLE_READS for node in users)
    return [node for node in users if is_fixed and node.op in op_kinds.TABLE_FINDS]


def _entries(holder: Node, keys: np.ndarray, values: np.ndarray) -> Table:
    """In the order of the keys. A dense table also exports its empty and deleted buckets."""
    markers = [v.node.attr("value") for v in holder.inputs[:2] if "Dense" in holder.op]
    values = values.reshape(-1, *holder.attr("value_shape")) if "Dense" in holder.op else values
    keys = keys.ravel()
    order = [i for i in np.argsort(keys) if not any(keys[i] == marker for marker in markers)]
    return Table(keys[order], values[order])
