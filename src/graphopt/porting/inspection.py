"""What a model holds."""

import dataclasses
import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from graphopt.analysis.calls import CallGraph
from graphopt.analysis.entry_points import DEFAULT_SIGNATURE, select_signature
from graphopt.analysis.facts import Facts
from graphopt.analysis.variables import Variables
from graphopt.errors import InputError
from graphopt.formats.model import Model
from graphopt.ir import Program, Signature, attrs
from graphopt.ir.node import INTERFACE_OPS
from graphopt.measure.request import Request
from graphopt.measure.subject import ModelSource, as_stored, converted_subject, model_of
from graphopt.pipelines.catalogue import find_pass
from graphopt.porting.blockers import Blocker, find_blockers
from graphopt.porting.conversion import cause_of
from graphopt.porting.converting import RefusedError, input_shapes
from graphopt.porting.trials import Refusal, failure_of, repaired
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
    """One with a `remedy` does not keep `export` from converting the model."""
    works: bool | None = None
    """Whether `export` converts it, or for another target, whether it runs there as it is."""
    next_step: str | None = None
    """If it does not."""


def inspect_model(source: ModelSource, target: Target | None, request: Request) -> Inspection:
    model = model_of(source, request)
    program = model.program
    signature = select_signature(program, request.signature)
    weights, variables = program.weights, set(Variables(program).keys.values())
    constants = [n for graph in program.graphs for n in graph.find("Const") if "value" in n.attrs]
    files = model.source.rglob("*") if model.source.is_dir() else [model.source]
    blockers, works, step = (
        _verdict(source, model, signature, target, request) if target else ([], None, None)
    )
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
        works=works,
        next_step=step,
    )


def inspect_file(path: Path, own: Target, target: Target | None, request: Request) -> Inspection:
    """A converted file. It works if its runtime loads it."""
    if target is not None and target.name != own.name:
        raise InputError(
            f"{path} is a model for {own.name}. Leave out --target, or inspect the SavedModel or "
            "GraphDef that it was converted from."
        )
    contents, signatures, problem = own.contents(path), {}, None
    try:
        subject = converted_subject(own, path, request.signature or DEFAULT_SIGNATURE)
        signatures[""] = subject.signature(None)
    except InputError as error:
        problem = str(error)
    files = [file for file in (path, own.companion(path)) if file.is_file()]
    reason = f"it is none of {own.name}'s own ops"
    return Inspection(
        format=own.name,
        tags=[],
        signatures=signatures,
        signature="",
        file_bytes=sum(file.stat().st_size for file in files),
        variables=0,
        parameters=0,
        variable_bytes=0,
        constant_bytes=contents.constant_bytes,
        functions=contents.bodies,
        ops=dict(contents.ops.most_common()),
        target=own.name,
        blockers=[Blocker(op, reason, node, "", "", None) for op, node in contents.foreign],
        works=problem is None,
        next_step=problem,
    )


def _verdict(
    source: ModelSource, model: Model, signature: Signature, target: Target, request: Request
) -> tuple[list[Blocker], bool, str | None]:
    """No table of ops tells which dtypes and values a converter gets right, so it is tried."""
    request.progress(f"Looking for what blocks {target.name}")
    found = find_blockers(_shaped(model.program, signature, target, request), signature, target)
    if not target.converts or target.shapes == "fixed":
        passes = " ".join(dict.fromkeys(f"--pass {b.remedy}" for b in found if b.remedy))
        step = f"Use `graphopt rewrite {passes}`." if passes else None
        return found, not found, step
    if (mended := repaired(model, request)) is not model:
        source = model = mended
    request, cured = request.about(signature), [blocker for blocker in found if blocker.remedy]
    with as_stored(model, source) as original:
        failure = failure_of(model, target, request, original)
    if failure is None:
        return cured, True, None
    blamed = failure.blockers if isinstance(failure, RefusedError) else []
    # The original's names are the ones to show, where it has the op.
    own = [b for b in found if not b.remedy and b.op in {each.op for each in blamed}]
    own += [blocker for blocker in blamed if blocker.op not in {each.op for each in own}]
    own = own or [Blocker("The graph", cause_of(failure), "", "", "", None)]
    cured = [blocker for blocker in cured if blocker.op not in {each.op for each in own}]
    return [*own, *cured], False, Refusal(model, target, request, failure).next_step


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
