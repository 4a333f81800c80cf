"""What stands in the way of several targets."""

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.compilability import missing_kernel
from graphopt.ir import Node, Program
from graphopt.ir.node import INTERFACE_OPS
from graphopt.passes import no_xla, portable_rnn
from graphopt.passes.channels_last import needs_channels_last
from graphopt.passes.no_xla.tags import is_xla_op
from graphopt.targets.target import Obstacle
from graphopt.tfapi.registries import registered_op

# Every converter freezes, inlines or drops these before it looks ops up.
_DISSOLVED = (
    op_kinds.STRUCTURAL
    | op_kinds.VARIABLES
    | op_kinds.VARIABLE_READS
    | op_kinds.FUNCTIONAL
    | op_kinds.ops("Const Identity IdentityN NoOp Assert PrintV2 CheckNumerics StopGradient")
    | op_kinds.ops("PreventGradient Snapshot EnsureShape DisableCopyOnRead")
)


def is_dissolved(program: Program, node: Node) -> bool:
    return node.op in _DISSOLVED or node.op in program.functions


def unregistered(program: Program, node: Node) -> Obstacle | None:
    if node.op in INTERFACE_OPS or node.op in program.functions or registered_op(node.op):
        return None
    return Obstacle("the op is not registered; --load-library or --import registers one")


def compiled_call(program: Program, node: Node) -> Obstacle | None:
    if calls.must_compile(program, node):
        return Obstacle("the function must be compiled with XLA", "no-xla")
    return None


def no_xla_kernel(program: Program, node: Node) -> Obstacle | None:
    reason = missing_kernel(program, node)
    return None if reason is None else Obstacle(reason)


def cudnn(node: Node) -> Obstacle | None:
    if not node.op.startswith("CudnnRNN"):
        return None
    return Obstacle(
        "it runs only on NVIDIA GPUs", "portable-rnn" if node.op in portable_rnn.OPS else None
    )


def lost_reference(node: Node) -> Obstacle | None:
    """TF1's freezing put constants in place of variables, and left the ops that update them."""
    wanted = node.op_def.input_arg if node.op_def else ()
    if wanted and wanted[0].is_ref and not (node.inputs[0].dtype or "_ref").endswith("_ref"):
        return Obstacle("its variable has been frozen, so the graph does not load", "drop-training")
    return None


def channels_first(node: Node) -> Obstacle | None:
    if needs_channels_last(node):
        return Obstacle("it has its channels first", "channels-last")
    return None


def xla_op(node: Node) -> Obstacle | None:
    if node.op in no_xla.LOWERED_OPS:
        return Obstacle("only XLA runs it", "no-xla")
    return Obstacle(f"{node.op} is not lowered") if is_xla_op(node.op) else None
