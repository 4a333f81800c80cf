"""Runs one pass over a program, and tidies up after it."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from graphopt.analysis.calls import CallGraph
from graphopt.errors import InputError, PassError
from graphopt.ir import Graph, Program
from graphopt.ir.flow_contexts import enrol
from graphopt.ir.garbage import collected_rarely
from graphopt.ir.traversal import reachable
from graphopt.ir.validate import validate
from graphopt.rewriting import shape_checks
from graphopt.rewriting.context import PassContext, Settings
from graphopt.rewriting.hazards import defuse
from graphopt.rewriting.registry import SKIP_SITES, TIMED_ONLY, Pass
from graphopt.rewriting.results import PassReport


@collected_rarely()
def run_pass(
    program: Program, definition: Pass, options: Mapping[str, Any], settings: Settings
) -> PassReport:
    """Edits `program` in place."""
    report = PassReport(definition.name, dict(options), definition.fidelity, definition.use)
    own = dict(options)
    skipped = frozenset(own.pop(SKIP_SITES).split("+") if SKIP_SITES in own else ())
    timed_only = own.pop(TIMED_ONLY, False)
    settings = dataclasses.replace(settings, skipped_sites=skipped, timed_only=timed_only)
    context = PassContext(program, settings, report)
    # A function that came without callers may be there for somebody who calls it by name.
    uncalled = set(program.functions.values()) - _in_use(program, ()).keys()
    shape_checks.note_skipped(context)
    edits = program.edits.count
    definition.run(context, **own)
    if report.applied_sites or program.edits.count != edits:
        in_use = _in_use(program, uncalled)
        program.functions = {name: f for name, f in program.functions.items() if f in in_use}
        _check(program, definition.name)
    if report.applied_sites:
        program.edits.count += 1  # Functions, weights and headers may have changed too.
        defuse(context)
        shape_checks.shield(context)
        enrol(program, {n: name for n, name in context.newcomers.items() if n in program.main})
    report.declined_sites = context.standing_declines()
    return report


def _in_use(program: Program, kept: Iterable[Graph]) -> dict[Graph, None]:
    functions = program.functions
    if not functions:
        return {}

    def named_in(graph: Graph) -> Iterable[Graph]:
        names = {name for node in graph for name in program.referenced_functions(node)}
        return [functions[name] for name in names if name in functions]

    return reachable([program.main, *CallGraph(program).exposed, *kept], named_in)


def _check(program: Program, pass_name: str) -> None:
    for graph in program.graphs:
        try:
            validate(graph)
        except InputError as error:
            raise PassError(f"The pass {pass_name} left a broken graph. {error}") from error
        if lost := [name for name in graph.pinned if name not in graph]:
            raise PassError(f"The pass {pass_name} removed {lost[0]}, which is fetched by name.")
