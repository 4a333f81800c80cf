"""A model's structure as plain data, and the difference between two models."""

from typing import Unpack

import networkx as nx

from graphopt.analysis.entry_points import select_signature
from graphopt.api.costing import estimate
from graphopt.cost import Estimate
from graphopt.display import printable
from graphopt.errors import InputError
from graphopt.ir import Shape, Signature
from graphopt.ir.signature import find_input
from graphopt.measure.request import UNNAMED, CallOptions, Request
from graphopt.measure.subject import ModelSource, model_of
from graphopt.measure.timing.profiling import Profile
from graphopt.structure.annotating import add_costs, carry_costs
from graphopt.structure.comparing import Diff, compare
from graphopt.structure.copying import plain_copy
from graphopt.workers.conditions import conditioned


@conditioned
def to_networkx(
    model: ModelSource,
    *,
    flatten: bool = True,
    costs: Estimate | Profile | bool = True,
    **options: Unpack[CallOptions],
) -> nx.MultiDiGraph:
    """A copy of what one signature runs, whose attributes are strings, numbers and booleans.

    With `flatten`, each call is replaced by its function's body. `costs` may be an estimate or a
    profile of the model. Where True finds no estimate, the graph's `no_costs` says why.
    """
    request = Request.of(options)
    loaded = model_of(model, request)
    program = loaded.program
    signature = select_signature(program, request.signature)
    shapes, notes = _given_shapes(signature, request), {}
    if costs is True:
        try:
            costs = estimate(loaded, **options)
        except InputError as error:
            notes["no_costs"] = printable(str(error))
    request.progress("Copying the graph")
    if isinstance(costs, bool):
        graph = plain_copy(program, signature, shapes, flatten)
    else:
        shapes |= costs.shapes
        graph = flat = plain_copy(program, signature, shapes)
        add_costs(flat, costs)
        if not flatten:
            graph = plain_copy(program, signature, shapes, flatten=False)
            carry_costs(flat, graph)
    graph.graph.update(notes)
    return graph


@conditioned
def diff(model: ModelSource, other: ModelSource, **options: Unpack[CallOptions]) -> Diff:
    """How `other` differs in its signatures, op counts, weights and layers. Nothing is run."""
    request = Request.of(options)
    models = [model_of(source, request) for source in (model, other)]
    request.progress("Comparing")
    return compare(models, request.signature)


def _given_shapes(signature: Signature, request: Request) -> dict[str, Shape]:
    given = {name: array.shape for name, array in (request.inputs or {}).items() if name != UNNAMED}
    return {find_input(signature, name): s for name, s in {**given, **request.shapes}.items()}
