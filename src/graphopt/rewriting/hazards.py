"""Valid graphs that Grappler turns into broken ones, and the same mathematics in a safe form.

Any pass can bring such neighbours together by removing what stood between them, so these rules
run after every pass. None absorbs the convolution, which keeps the hazard out of its region.
"""

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.convolution import channel_axis, is_grouped
from graphopt.ir import Graph, Node, Program, Value, interface, types
from graphopt.ir.traversal import behind_identities, reachable
from graphopt.rewriting import padding, serial
from graphopt.rewriting.context import PassContext
from graphopt.rewriting.driver import apply_rules
from graphopt.rewriting.patterns import Any, Op, rule
from graphopt.rewriting.rewriter import Rewriter

_SCALINGS = ("Mul", "RealDiv", "Div")


def defuse(context: PassContext) -> None:
    if any(graph.find(*op_kinds.ALL_CONVOLUTIONS) for graph in context.program.graphs):
        graphs = [graph for graph in context.graphs if graph.find(*op_kinds.ALL_CONVOLUTIONS)]
        rules = [pad_depthwise_apart, add_to_groups, normalise_groups, merge_scalings]
        apply_rules(context, rules, graphs)
    _hide_compiled_norms(context.program)
    for loop in serial.serial_loops_of(context.program):
        if serial.why_not_serial(context.facts, loop):
            serial.release(loop)


def _hide_compiled_norms(program: Program) -> None:
    """With oneDNN on, Grappler fuses a layer norm with a constant scale. XLA lacks that op."""
    if at_risk := list(filter(_may_fuse_layer_norm, program.functions.values())):
        call_graph = calls.CallGraph(program)
        compiled = call_graph.below(
            function
            for function, sites in call_graph.callers.items()
            if any(calls.must_compile(program, site) for site in sites)
        )
        for function in at_risk:
            if function in compiled:
                interface.mark(function, calls.SKIPS_GRAPPLER)


def _may_fuse_layer_norm(function: Graph) -> bool:
    factors = (behind_identities(v).node for node in function.find("Mul") for v in node.inputs)
    return bool(function.find("SquaredDifference", "FusedBatchNormV3")) and any(
        factor.op == "Const" and factor.attrs["value"].tensor.tensor_shape.dim for factor in factors
    )


@rule(Op(op_kinds.DEPTHWISE, name="conv"))
def pad_depthwise_apart(rw: Rewriter, conv: Node) -> Value | None:
    """The driver settles the padding of the copy, as of every node that a rule stages."""
    return rw.like(conv).output() if padding.is_fragile(conv) else None


@rule(Op("BiasAdd", Any("x"), Any("bias"), name="node"))
def add_to_groups(rw: Rewriter, node: Node, x: Value, bias: Value) -> Value | None:
    return rw.op("AddV2", x, bias) if _fuses_with_groups(rw, node) else None


@rule(Op(op_kinds.BATCH_NORMS, name="node"))
def normalise_groups(rw: Rewriter, node: Node) -> Value | None:
    if node.attr("is_training") or node.attr("T") != "float32" or not _fuses_with_groups(rw, node):
        return None
    x, scale, offset, mean, variance = node.inputs
    spread = rw.op("AddV2", variance, rw.const(node.attr("epsilon")))
    factor = rw.op("Mul", scale, rw.op("Rsqrt", spread))
    return rw.op("AddV2", rw.op("Mul", rw.op("Sub", x, mean), factor), offset)


def _fuses_with_groups(rw: Rewriter, reader: Node) -> bool:
    """Without oneDNN, the kernel into which Grappler fuses the two refuses groups."""
    conv = behind_identities(reader.inputs[0]).node
    is_fused = conv.op == "Conv2D" and channel_axis(conv) == channel_axis(reader) == -1
    return is_fused and is_grouped(conv, *map(rw.shape, conv.inputs))


@rule(Op(_SCALINGS, Any("scaled"), Any("second"), name="outer"))
def merge_scalings(rw: Rewriter, outer: Node, scaled: Value, second: Value) -> Value | None:
    """Grappler moves a constant factor into a constant kernel, and may abort on the next one."""
    inner = behind_identities(scaled).node
    if inner.op not in _SCALINGS or scaled.dtype not in types.FLOATS:
        return None
    x, first = inner.inputs
    if inner.op == "Mul" and behind_identities(x).node.op not in op_kinds.ALL_CONVOLUTIONS:
        x, first = first, x
    conv = behind_identities(x).node
    if conv.op not in op_kinds.FULL_CONVOLUTIONS or len(inner.output().readers) > 1:
        return None
    if not all(_is_constant(value) for value in (conv.inputs[1], first, second)):
        return None
    rw.absorb(inner, shared=True)
    if (inner.op == "Mul") == (outer.op == "Mul"):
        return rw.op(inner.op, x, rw.op("Mul", first, second))
    factor, divisor = (first, second) if inner.op == "Mul" else (second, first)
    return rw.op("Mul", x, rw.op("RealDiv", factor, divisor))


def _is_constant(value: Value) -> bool:
    """Whatever its size, and without computing it."""
    sources = reachable([value.node], lambda node: (v.node for v in node.inputs))
    return all(node.inputs or node.op == "Const" for node in sources)
