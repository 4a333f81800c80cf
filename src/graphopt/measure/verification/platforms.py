"""A stand-in for a model that JAX has exported for another platform, such as a TPU."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from graphopt.analysis.platforms import CALL_MODULE, is_foreign, relabel
from graphopt.formats.model import Model
from graphopt.ir import Node
from graphopt.measure.subject import Subject, stored
from graphopt.workers.conditions import device


@contextlib.contextmanager
def runnable_here(subject: Subject, warnings: list[str]) -> Iterator[Subject]:
    """Only a label keeps such a module from running, unless it calls that platform's kernels."""
    if not (modules := _foreign_modules(subject.model)):
        yield subject
        return
    platforms = ", ".join(sorted({name for each in modules for name in each.attr("platforms")}))
    warnings.append(
        f"{subject.label} was exported for {platforms} only, and cannot run here. What ran in its "
        f"place is its own StableHLO, compiled by XLA for this {device().upper()}. "
        f"Nothing was run on {platforms}."
    )
    model = subject.model.copy()
    for module in _foreign_modules(model):
        relabel(module, device())
    with stored(model) as copy:
        yield replace(subject, path=copy.path, model=model)


def _foreign_modules(model: Model) -> list[Node]:
    graphs = (graph for program in model.programs for graph in program.graphs)
    return [node for g in graphs for node in g.find(CALL_MODULE) if is_foreign(node, device())]
