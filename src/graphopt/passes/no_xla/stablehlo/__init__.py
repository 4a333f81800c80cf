"""Translates the StableHLO that JAX exports, inside XlaCallModule, into ordinary ops."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from graphopt.analysis.platforms import CALL_MODULE, platform_index
from graphopt.ir import Graph, Node, Program, Value
from graphopt.ir.traversal import behind_identities
from graphopt.passes.no_xla.stablehlo import calls, flow, indexing, shapes, sorting  # noqa: F401
from graphopt.passes.no_xla.stablehlo.module import read_module
from graphopt.passes.no_xla.stablehlo.tensors import Tensor
from graphopt.passes.no_xla.stablehlo.translator import Translator
from graphopt.rewriting import (
    Op,
    PassContext,
    Place,
    Rewriter,
    Try,
    apply_rules,
    register_pass,
    rule,
)
from graphopt.rewriting.cleanup import drop_unread
from graphopt.rewriting.replacing import add_waits, bypass
from graphopt.rewriting.rewriter import DeclinedError

LOWER_STABLEHLO = "lower-stablehlo"
_PLACE = Place("open", [Try(0.5, usual=True)], {CALL_MODULE}, does="translate JAX's module")


class Opened(NamedTuple):
    program: Program
    declined: list[str]


_OPENED: WeakKeyDictionary[Program, tuple[int, Opened]] = WeakKeyDictionary()


@register_pass(LOWER_STABLEHLO, place=_PLACE)
def lower_stablehlo(context: PassContext) -> None:
    """Translate each XlaCallModule, in which JAX exports a whole model, into ordinary ops."""
    modules = {graph: found for graph in context.graphs if (found := graph.find(CALL_MODULE))}
    apply_rules(context, [translate_module], modules)
    with context.editing():
        for graph, found in modules.items():
            if any(module not in graph for module in found):
                _drop_idle_writes(context, graph)


def opened(program: Program) -> Opened:
    """For an analysis: with the ops of each served module in its place, tagged as one cluster."""
    if not any(graph.find(CALL_MODULE) for graph in program.graphs):
        return Opened(program, [])
    if _OPENED.get(program, (None,))[0] != program.edits.count:
        context = PassContext(copy := program.copy())
        for module in (node for graph in copy.graphs for node in graph.find(CALL_MODULE)):
            module.set_attr("_XlaCluster", module.name)
        lower_stablehlo(context)
        reasons = [site.detail for site in context.standing_declines()]
        _OPENED[program] = program.edits.count, Opened(copy, reasons)
    return _OPENED[program][1]


@rule(Op(CALL_MODULE, name="node"), checked=False, stateful=True)
def translate_module(rw: Rewriter, node: Node) -> list[Value]:
    w = Translator(rw)
    try:
        w.functions = read_module(node.attrs["module"].s)
        return _outputs(w, node)
    except DeclinedError as reason:
        for body in w.bodies:
            del rw.context.program.functions[body.name]
        platforms = ", ".join(node.attr("platforms")) or "any"
        rw.decline(
            f"the StableHLO module (version {node.attr('version')}, platforms {platforms}) "
            f"stays whole: {reason}"
        )


def _outputs(w: Translator, node: Node) -> list[Value]:
    main, inputs = w.known(w.functions.get("main"), "it has no main function"), node.inputs
    if len(node.attr("platforms")) > 1:
        inputs.insert(0, w.const(platform_index(node), main.arguments[0].type))
    w.require(len(inputs) == len(main.arguments), "it has side effects, or sizes as arguments")
    arguments: list[Tensor] = []
    for value, slot in zip(inputs, main.arguments, strict=True):
        w.require(value.dtype == slot.type, f"TensorFlow's ops do not take {slot.type}")
        # No idiom may look behind a value that the caller can replace.
        own = w.node("Identity", value).output() if value.node.name in w.graph.fed else value
        arguments.append(w.tensor(w.declared(own, slot.shape, checks=True)))
    ends = [w.full(result) for result in w.run(main, arguments)]
    outputs = [w.graph.add("Identity", f"{w.prefix}/result", [v], {"T": v.dtype}) for v in ends]
    w.added += outputs
    add_waits(w.checks, outputs)
    w.require_kernels(outputs)
    return [output.output() for output in outputs]


def _drop_idle_writes(context: PassContext, graph: Graph) -> None:
    """Keras assigns each variable that is not trained what the module returns: its own value."""
    for write in graph.find("AssignVariableOp"):
        handle, value = write.inputs
        read = behind_identities(value, {"IdentityN"}).node
        others = [node for node in handle.readers if node.op != "ReadVariableOp"]
        is_idle = read.op == "ReadVariableOp" and read.inputs == [handle] and others == [write]
        if is_idle and write.name not in graph.pinned:
            context.applied(write, "drop idle write")
            bypass(write)
            drop_unread(context, [value.node])
