"""Runs the ops of a loop's step one after another, without handing them from thread to thread."""

from graphopt.analysis import op_kinds
from graphopt.rewriting import PassContext, Place, Try, register_pass, serial
from graphopt.rewriting.loop_variables import own_functions, stop_lowering

_PLACE = Place(
    "finish", [Try(0.24)], foreseen=False, does="run each loop's ops in turn", hinders_xla=True
)


@register_pass("serial-loops", use="inference", place=_PLACE)
def serial_loops(context: PassContext) -> None:
    """Run each innermost loop on TensorFlow's single-threaded executor, which dispatches small
    ops faster. A large op still uses every core. Run simplify first."""
    loops = [n for graph in context.graphs for n in graph.find(*sorted(op_kinds.LOOPS))]
    with context.editing():
        for loop in (loop for loop in loops if not serial.is_serial(loop)):
            if reason := serial.why_not_serial(context.facts, loop):
                context.declined(loop, reason)
                continue
            with own_functions(context, loop):
                context.applied(loop, "run loop serially")
                stop_lowering(context, loop)
            serial.make_serial(loop)
            context.caveat(
                "cpu-executor",
                "Loops run on TensorFlow's single-threaded executor, which is made for a CPU. "
                "For a GPU, optimize the original there.",
            )
