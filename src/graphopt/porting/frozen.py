"""One signature of a model as a self-contained graph: the form that every converter takes best.

It has no calls, no variables and no side effects: state is among its inputs and outputs.
Only loops and branches remain functions, each with a single caller. Its inputs and outputs are
nodes named after the signature's keys.
"""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.calls import CallGraph
from graphopt.analysis.entry_points import select_signature
from graphopt.analysis.facts import Facts
from graphopt.analysis.input_uses import eventual_uses
from graphopt.analysis.platforms import CALL_MODULE
from graphopt.errors import InputError
from graphopt.formats.detect import Format
from graphopt.formats.model import Model
from graphopt.ir import (
    CONTROL_RESULT,
    Graph,
    Node,
    Program,
    Shape,
    Signature,
    Value,
)
from graphopt.ir.program import Carried
from graphopt.ir.traversal import ancestors
from graphopt.passes.no_xla.stablehlo import LOWER_STABLEHLO
from graphopt.passes.raise_flow import RAISE_FLOW
from graphopt.passes.surgery.expose_state import EXPOSE_STATE, expose, updated_variables
from graphopt.passes.surgery.state_flow import thread
from graphopt.passes.weights.freeze import freeze_reads
from graphopt.pipelines.catalogue import find_pass
from graphopt.porting.idle_state import drop_idle_state
from graphopt.porting.isolating import drop_unused, end_nodes, isolate, tidy
from graphopt.porting.loaded import ROUTES, Loaded
from graphopt.rewriting import Rewriter, serial
from graphopt.rewriting.building import Builder
from graphopt.rewriting.context import PassContext, Settings
from graphopt.rewriting.inlining import inline_all_calls
from graphopt.rewriting.pipeline import run_pass
from graphopt.rewriting.results import Caveat, PassReport
from graphopt.rewriting.specialising import specialise
from graphopt.targets.job import ConversionError
from graphopt.targets.lowering.tables import lower_reads

_V1_OPS = (*op_kinds.MERGES, "TensorArrayV3")
_V1_PASSES = ("drop-training", RAISE_FLOW)
_CHECKS = ("Assert", "PrintV2")


class Frozen(NamedTuple):
    model: Model
    passes: list[PassReport]
    """Those that freezing has needed."""
    caveats: list[Caveat]
    state: Mapping[str, Carried]
    """The variables that have become inputs and outputs."""


def frozen_model(
    model: Model,
    signature: Signature,
    shapes: Mapping[str, Shape],
    loaded: Loaded,
    has_string_tables: bool,
) -> Frozen:
    """`shapes` narrow the inputs, by key."""
    program = model.program.copy()
    tables = {program.main.value(name): table for name, table in loaded.tables.items()}
    values = {program.main[name]: array for name, array in loaded.variables.items()}
    isolate(program, signature, shapes)
    tables = {_own_holder(handle): table for handle, table in tables.items()}
    reports = [_run(program, name) for name in _V1_PASSES if program.main.find(*_V1_OPS)]
    if any(graph.find(CALL_MODULE) for graph in _served(program)):
        # Only then can weights be told from state.
        reports.append(_run(program, LOWER_STABLEHLO))
        drop_idle_state(Facts(program), ancestors(end_nodes(program)))
    for loop in serial.serial_loops_of(program):
        serial.release(loop)
    state = _without_updates(program, values, reports)
    context = PassContext(program)
    written = context.weights.written
    if dropped := _drop_side_effects(program):
        context.caveat(
            "skipped-checks", f"{dropped} assertion or print op(s) are left out of the result."
        )
    with context.editing():
        for graph in context.facts.calls.bottom_up:
            if graph in _served(program):
                _inline(context, graph)
    drop_unused(program)
    specialise(context, _served(program).keys() - {program.main})
    for handle, table in tables.items():
        uses = eventual_uses(context.facts, handle, ROUTES) if handle.node in program.main else ()
        reads = [node for node, _ in uses if node.op in op_kinds.TABLE_READS]
        lower_reads(reads, table, has_string_tables)

    def admit(rw: Rewriter, key: str) -> None:
        rw.require(written is not None and key not in written, "the model writes the variable")

    _read_references_once(context, written)
    freeze_reads(PassContext(program), admit)
    program.meta.ClearField("saver_def")
    _drop_side_effects(program)  # Inlining orders reads, which are constants by now.
    program.main.pinned &= {node.name for node in end_nodes(program)}
    program.main.fed &= program.main.pinned
    tidy(program)
    frozen = dataclasses.replace(
        model, format=Format.GRAPH_DEF, is_text=False, programs=[program], selected=0
    )
    return Frozen(frozen, reports, context.report.caveats, state)


def _run(program: Program, name: str, **changes: Any) -> PassReport:
    definition = dataclasses.replace(find_pass(name), **changes)
    report = run_pass(program, definition, {}, Settings(records_regions=False))
    drop_unused(program)
    # An export is verified as the original is called, so nothing may differ.
    return dataclasses.replace(report, fidelity="exact")


def _own_holder(handle: Value) -> Value:
    """The node that makes a table may be a call, which is about to be inlined."""
    holder = Builder(handle.node).op("HashTableV2", key_dtype="int64", value_dtype="int64")
    if handle.dtype != "resource":
        for reader in handle.readers:
            reader.graph.change_op(reader, f"{reader.op}V2" if "Table" in reader.op else reader.op)
    handle.node.graph.redirect(handle, holder)
    return holder


def _without_updates(
    program: Program, values: Mapping[Node, np.ndarray], reports: list[PassReport]
) -> Mapping[str, Carried]:
    """State becomes inputs and outputs. The other variables of which `values` tells, constants."""
    signature, values = select_signature(program), {n: v for n, v in values.items() if n in n.graph}
    updated = updated_variables(program, signature)
    fixed = {n.output(): Builder(n).const(v) for n, v in values.items() if n not in updated}
    thread(program, ancestors(end_nodes(program)), fixed)
    if not updated:
        return {}
    try:
        by_name = {node.name: array for node, array in values.items()}
        reports.append(_run(program, EXPOSE_STATE, run=partial(expose, loaded=by_name)))
    except InputError as error:
        raise ConversionError(str(error)) from error
    isolate(program, select_signature(program), {})
    return reports[-1].bridge.carried if reports[-1].bridge else {}


def _drop_side_effects(program: Program) -> int:
    """Returns how many checks went."""
    served = _served(program)
    live = ancestors(end_nodes(program))
    checks = [n for g in served for n in g.find(*_CHECKS) if g.is_function or n in live]
    for graph in served:
        if graph.find(*op_kinds.V1_CONTROL_FLOW):
            continue  # There, control edges also say which branch a node belongs to.
        for node in graph.find(CONTROL_RESULT):
            graph.remove(node)
        for node in graph if graph.is_function else live:
            for before in node.control_inputs:
                graph.remove_control(before, node)
    drop_unused(program)
    return sum(node not in node.graph for node in checks)


def _inline(context: PassContext, graph: Graph) -> None:
    """The calls that restore the variables stay, since they tell which variable is which."""
    program = context.program
    for node in program.main_nodes(program.meta.saver_def.restore_op_name):
        if node.graph is graph:
            for call in ancestors([node]):
                if calls.callee(program, call):
                    call.set_attr("_noinline", True)
    inline_all_calls(context, graph)


def _read_references_once(context: PassContext, written: set[str] | None) -> None:
    """An op may take a v1 variable itself. Only a read of it can become a constant."""
    main, served = context.program.main, context.served_nodes
    for variable, key in context.facts.variables.keys.items():
        if variable.op == "VarHandleOp" or written is None or key in written:
            continue
        read = Builder(variable).op("Identity", variable.output())
        for reader, slot in main.uses(variable.output()):
            if reader in served:
                main.set_input(reader, slot, read)
                if reader.op in ("RefSwitch", "RefEnter", "RefIdentity"):
                    main.change_op(reader, reader.op.removeprefix("Ref"))
                    reader.set_attr("T", read.dtype)


def _served(program: Program) -> dict[Graph, None]:
    return {program.main: None, **CallGraph(program).functions_of(ancestors(end_nodes(program)))}
