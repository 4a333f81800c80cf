"""What a model holds."""

import dataclasses
import math
from collections import Counter
from dataclasses import dataclass

from graphopt.analysis.calls import CallGraph
from graphopt.analysis.entry_points import select_signature
from graphopt.analysis.facts import Facts
from graphopt.analysis.variables import Variables
from graphopt.formats.model import Model
from graphopt.ir import Program, Signature, attrs
from graphopt.ir.node import INTERFACE_OPS
from graphopt.measure.request import Request
from graphopt.pipelines.catalogue import find_pass
from graphopt.porting.blockers import Blocker, find_blockers
from graphopt.porting.converting import input_shapes
from graphopt.rewriting.context import Settings
from graphopt.rewriting.pipeline import run_pass
from graphopt.targets import Target


@dataclass(frozen=True)
class Inspection:
    format: str
    tags: list[tuple[str, ...]]
    """Of each MetaGraph."""
    signatures: dict[str, Signature]
    """A bare graph has one, without a name."""
    signature: str
    """The one that `ops` and `blockers` are about."""
    file_bytes: int
    variables: int
    parameters: int
    """The elements of the variables."""
    variable_bytes: int
    constant_bytes: int
    functions: int
    ops: dict[str, int]
    """How often one call runs each op, the commonest first. A loop's body counts once."""
    target: str | None
    blockers: list[Blocker]


def inspect_model(model: Model, target: Target | None, request: Request) -> Inspection:
    program = model.program
    signature = select_signature(program, request.signature)
    weights, variables = program.weights, set(Variables(program).keys.values())
    constants = [n for graph in program.graphs for n in graph.find("Const") if "value" in n.attrs]
    files = model.source.rglob("*") if model.source.is_dir() else [model.source]
    blockers = []
    if target is not None:
        request.progress(f"Looking for what blocks {target.name}")
        blockers = find_blockers(_shaped(program, signature, target, request), signature, target)
    return Inspection(
        format=model.format.value,
        tags=[each.tags for each in model.programs],
        signatures=program.signatures or {"": _with_output_shapes(program, signature)},
        signature=signature.name,
        file_bytes=sum(file.stat().st_size for file in files if file.is_file()),
        variables=len(variables),
        parameters=sum(math.prod(weights.shape(key)) for key in variables),
        variable_bytes=sum(map(weights.stored_bytes, variables)),
        constant_bytes=sum(attrs.tensor_bytes(node.attrs["value"].tensor) for node in constants),
        functions=len(program.functions) + len(program.opaque_functions),
        ops=_op_counts(program, signature),
        target=target.name if target else None,
        blockers=blockers,
    )


def _shaped(program: Program, signature: Signature, target: Target, request: Request) -> Program:
    """With the shapes that an export would pin."""
    shapes = input_shapes(signature, request, pinned=target.shapes == "fixed")
    given = {key: shape for key, shape in shapes.items() if shape and set(shape) != {None}}
    if not given or not (request.shapes or target.shapes == "fixed"):
        return program
    shaped = program.copy()
    run_pass(shaped, find_pass("fix-shapes"), {}, Settings(request.signature, given))
    return shaped


def _with_output_shapes(program: Program, signature: Signature) -> Signature:
    facts = Facts(program)
    outputs = {
        key: dataclasses.replace(ref, shape=facts.of(program.main.value(ref.tensor)).shape)
        for key, ref in signature.outputs.items()
    }
    return dataclasses.replace(signature, outputs=outputs)


def _op_counts(program: Program, signature: Signature) -> dict[str, int]:
    calls = CallGraph(program)
    counts = Counter(node.op for node in calls.signature_nodes(signature))
    for graph, times in calls.counts(signature).items():
        for node in graph if graph.is_function and times else ():
            counts[node.op] += times
    return {op: count for op, count in counts.most_common() if op not in INTERFACE_OPS}
