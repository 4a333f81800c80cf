"""What a caller can observe of the compiled nodes, beyond their speed."""

from collections.abc import Iterable

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.compilability import CHECKS, checks_values
from graphopt.analysis.variability import Flow
from graphopt.ir import Node, types
from graphopt.ir.traversal import reachable
from graphopt.rewriting import PassContext

Compiled = tuple[Flow, Node]


def record_caveats(context: PassContext, compiled: Iterable[Compiled]) -> None:
    def inside(item: Compiled) -> list[Compiled]:
        flow, node = item
        if calls.must_compile(context.program, node):
            return []  # The original compiles it too.
        return [(body, inner) for body in flow.enter(node) for inner in body.graph]

    found = reachable(compiled, inside)
    nodes = {node for _, node in found}
    if any(node.op in CHECKS for node in nodes):
        context.caveat(
            "skipped-checks",
            "XLA skips the assertions in what it compiles, so an input that fails one gets an "
            "answer instead of an error.",
        )
    if ops := sorted({node.op for flow, node in found if checks_values(flow, node)}):
        context.caveat(
            "skipped-checks",
            f"XLA skips the bounds checks of {', '.join(ops)}, so an index or an id that is out "
            "of range gets an answer instead of an error. Validate such inputs first.",
        )
    loops = any(node.op in op_kinds.LOOPS for node in nodes)
    if loops or any(map(_saves_steps, nodes)):
        text = (
            f"TensorFlow cannot take a gradient through a compiled {'loop' if loops else 'branch'}"
            ". To train the model, use jit-cluster:ops=elementwise."
        )
        context.caveat("no-gradient", text)
    elif nodes and context.program.object_graph is None:
        context.caveat(
            "no-gradient",
            "In a Session, tf.gradients fails on most compiled clusters, as on any function. "
            "Train the original, or a TF2 export of it.",
        )


def _saves_steps(node: Node) -> bool:
    """Whether its gradient needs a variant tensor, which cannot leave XLA."""
    carries = any(value.dtype in (*types.FLOATS, "variant") for value in node.outputs)
    return carries and (node.op in op_kinds.BRANCHES or node.op.startswith("TensorList"))
