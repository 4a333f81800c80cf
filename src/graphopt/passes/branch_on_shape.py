"""Gives some input shapes a copy of the model, which later passes can tune for them alone."""

from functools import reduce

from graphopt.analysis import calls, op_kinds, shape_branches
from graphopt.analysis.loops import LOWERING
from graphopt.analysis.shape_branches import Sizes
from graphopt.errors import InputError
from graphopt.ir import Graph, Node, Shape, Value, attrs, interface, types
from graphopt.ir.node import INTERFACE_OPS
from graphopt.ir.signature import find_input, parse_shape
from graphopt.ir.traversal import ancestors, behind_identities, topological_order
from graphopt.rewriting import PassContext, Place, register_pass
from graphopt.rewriting.building import Builder
from graphopt.rewriting.outlining import Piece, call_only_if, function_of, replace_with_call
from graphopt.rewriting.specialising import own_copies_below

BRANCH_ON_SHAPE = "branch-on-shape"
# Grappler's fusions want their small constants beside them. Larger ones are shared.
_COPIED_BYTES = 65536


@register_pass(
    BRANCH_ON_SHAPE, use="inference", place=Place("compile", does="branch on the shapes")
)
def branch_on_shape(context: PassContext, **shapes: str) -> None:
    """Run a copy of the signature for the shapes from --shape, or from options such as
    tokens=1,32+8,32. A later pass with timed_only=true changes that copy alone."""
    if not shapes and not context.settings.shapes:
        context.note("No shape is given, so there is nothing to branch on. Add --shape.")
        return
    program, signature, timed = context.program, context.signature, _timed(context, shapes)
    if shape_branches.timed_shapes(program, signature):
        return
    graph, inputs = _entry(context, [*timed[0]])
    own = context.facts.calls.signature_nodes(signature)
    shared = _needed_elsewhere(context, own)
    run = [node for node in topological_order(graph) if graph.is_function or node in own]
    # No path may leave the branch and come back, so all that leads to a node that stays, stays.
    outside = ancestors(node for node in run if node in shared or _stays(context, node))
    nodes = [node for node in run if node not in outside and node.op not in INTERFACE_OPS]
    if not nodes:
        return
    if any(node.op in op_kinds.V1_CONTROL_FLOW for node in nodes) or None in inputs.values():
        context.declined(nodes[-1], "the signature's work cannot move into a function")
        return
    context.applied(nodes[-1], "branch on the inputs' shapes")
    piece, facts = Piece(nodes), context.facts
    with context.editing():
        arm, other = (function_of(facts, piece, stem) for stem in ("timed_shapes", "other_shapes"))
        branch = replace_with_call(facts, piece, arm, BRANCH_ON_SHAPE.replace("-", "_"))
    own_copies_below(context, calls.call_sites(program, arm))
    values = {name: value for name, value in inputs.items() if value is not None}
    for name, value in values.items():
        if value in branch.inputs:
            every: list[Shape] = [sizes[name] for sizes in timed]
            shape = reduce(types.common_shape, every)
            interface.declare_argument_shape(arm, branch.inputs.index(value), shape)
    call_only_if(branch, _has_one_of(Builder(branch), values, timed), other)
    # Inlined, the other arm is optimised at the first call, and no later shape waits for that.
    branch.set_attr(LOWERING, True)
    shape_branches.mark(branch, timed)


def _timed(context: PassContext, options: dict[str, str]) -> list[Sizes]:
    given = {name: [shape] for name, shape in context.settings.shapes.items()}
    given = {k: [*map(parse_shape, text.split("+"))] for k, text in options.items()} or given
    is_fixed = all(None not in shape for shapes in given.values() for shape in shapes)
    if len({len(shapes) for shapes in given.values()}) != 1 or not is_fixed:
        example = next(iter(context.signature.inputs), "NAME")
        raise InputError(
            f"{BRANCH_ON_SHAPE} needs equally many whole shapes for each input that it names. "
            f"Write, for example, {BRANCH_ON_SHAPE}:{example}=1,32+8,32."
        )
    names = [find_input(context.signature, name) for name in given]
    return [
        {name: tuple(size or 0 for size in shape) for name, shape in zip(names, call, strict=True)}
        for call in zip(*given.values(), strict=True)
    ]


def _entry(context: PassContext, names: list[str]) -> tuple[Graph, dict[str, Value | None]]:
    """The graph that does the signature's work, and the inputs as it sees them."""
    program, graph = context.program, context.program.main
    refs = context.signature.inputs
    inputs: dict[str, Value | None] = {name: graph.value(refs[name].tensor) for name in names}
    run = context.facts.calls.signature_nodes(context.signature)
    sites = [node for node in run if node.op in op_kinds.CALLS] if program.object_graph else []
    while len(sites) == 1 and (function := calls.callee(program, sites[0])):
        if graph.is_function and calls.must_compile(program, sites[0]):
            break
        arguments = (argument.output() for argument in function.arguments)
        passed = dict(zip(map(behind_identities, sites[0].inputs), arguments, strict=True))
        graph, inputs = function, {k: v and passed.get(v) for k, v in inputs.items()}
        sites = graph.find(*op_kinds.CALLS) if calls.only_forwards(graph) else []
    return graph, inputs


def _needed_elsewhere(context: PassContext, own: dict[Node, None]) -> set[Node]:
    """What runs in the main graph without this signature's inputs, or without all of its work."""
    program, saver = context.program, context.program.meta.saver_def
    storing = program.main_nodes(saver.save_tensor_name, saver.restore_op_name)
    found = set(ancestors([*program.init_nodes, *storing]))
    for nodes in map(context.facts.calls.signature_nodes, context.signatures):
        if nodes != own:
            found.update(nodes)
    return found


def _stays(context: PassContext, node: Node) -> bool:
    if node.op == "Const" and not node.control_inputs:
        return attrs.tensor_bytes(node.attrs["value"].tensor) > _COPIED_BYTES
    is_source = node.op in op_kinds.VARIABLES | op_kinds.PLACEHOLDERS
    holds_resource = any(value.dtype == "resource" for value in node.outputs) and not node.inputs
    is_fed = node.name in node.graph.fed
    return is_source or holds_resource or is_fed or context.facts.effects.reads_ref(node)


def _has_one_of(build: Builder, inputs: dict[str, Value], timed: list[Sizes]) -> Value:
    """Each rank leads its shape, so that inputs of unknown rank cannot be mistaken."""
    parts = [
        part
        for value in inputs.values()
        for part in (build.vector([build.op("Rank", value)]), build.op("Shape", value))
    ]
    found = build.op("ConcatV2", parts, 0)

    def matches(sizes: Sizes) -> Value:
        wanted = build.const([n for name in inputs for n in (len(sizes[name]), *sizes[name])])
        equal = build.op("Equal", found, wanted, incompatible_shape_error=False)
        return build.op("All", build.reshape(equal, [-1]), 0)

    return reduce(lambda a, b: build.op("LogicalOr", a, b), map(matches, timed))
