"""Stops a generation loop from copying its key and value caches at every step.

Such a loop appends the new token's entry to a cache of a fixed size, attends over the result,
cuts the entry off again and writes it to its place. None of that needs the appended copy.
"""

from graphopt.analysis import calls, op_kinds
from graphopt.passes.loop_caches import appending, unstacking
from graphopt.rewriting import PassContext, Place, Try, apply_rules, register_pass
from graphopt.rewriting.loop_variables import own_functions


@register_pass("loop-caches", place=Place("loops", [Try(0.06)], does="stop copying caches"))
def loop_caches(context: PassContext) -> None:
    """Attend over a generation loop's cache and the new entry apart, and update the cache in
    place, instead of copying it at each step. Run simplify first."""
    loops = [node for graph in context.graphs for node in graph.find(*sorted(op_kinds.LOOPS))]
    bodies = {loop: body for loop in loops for body in calls.bodies(context.program, loop)[1:]}
    apply_rules(context, appending.RULES, dict.fromkeys(bodies.values()))
    for loop, body in bodies.items():
        if body.find("Unpack") and body.find("XlaDynamicUpdateSlice"):
            with own_functions(context, loop):
                unstacking.unstack_caches(context, loop)
