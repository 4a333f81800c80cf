"""Hands the variables that a call updates to the caller."""

import re
from collections.abc import Mapping

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.analysis.calls import CallGraph
from graphopt.errors import InputError
from graphopt.ir import Node, Program, Signature
from graphopt.ir.program import Carried
from graphopt.ir.traversal import ancestors
from graphopt.passes.surgery.dropping import drop_other_signatures, drop_the_rest
from graphopt.passes.surgery.editing import SignatureEditor, free_key
from graphopt.passes.surgery.state_flow import thread, written
from graphopt.rewriting import PassContext, Place, register_pass
from graphopt.rewriting.results import Bridge

EXPOSE_STATE = "expose-state"


@register_pass(
    EXPOSE_STATE, "changes-model", "inference", changes_signature=True, place=Place("open")
)
def expose_state(context: PassContext) -> None:
    """Make each variable that a call updates an input and an output of the signature."""
    expose(context, {})


def expose(context: PassContext, loaded: Mapping[str, np.ndarray]) -> None:
    """`loaded` has the values that loading gives to variables, by the name of their node."""
    editor, program = SignatureEditor(context), context.program
    after, carried = editor.before, {}
    if holders := updated_variables(program, editor.before):
        keys: dict[Node, str] = {}
        for holder in holders:
            taken = {
                *editor.inputs,
                *keys.values(),
                *(k.removesuffix("_next") for k in editor.outputs),
            }
            keys[holder] = key = free_key(re.sub(r"\W", "_", holder.name), taken)
            initial = loaded[holder.name] if holder.name in loaded else _initial(context, holder)
            carried[key] = Carried(f"{key}_next", initial)
            context.applied(holder, "expose variable")
        drop_other_signatures(context, editor.before)
        results = editor.release_outputs()
        fed = {h: editor.placeholder(keys[h], h.attr("dtype"), h.attr("shape")) for h in holders}
        served = ancestors(results.values(), {value.node.name for value in editor.inputs.values()})
        last = thread(program, served, {holder.output(): fed[holder] for holder in holders})
        for holder, key in keys.items():
            results[carried[key].output] = editor.tap(last[holder.output()])
        after = editor.declare(
            {**editor.inputs, **{keys[holder]: value for holder, value in fed.items()}},
            {key: tap.output() for key, tap in results.items()},
        )
        drop_the_rest(context)
        program.carried |= carried
        pairs = ", ".join(f"{state.output} as {key}" for key, state in carried.items())
        context.caveat(
            "exposed-state",
            f"The caller holds the state. Feed each call's {pairs} in the next. The first values "
            "are beside the result, in the file that ends in .state.npz.",
        )
    context.report.bridge = Bridge.keeping_keys(editor.before, after, carried=carried)


def updated_variables(program: Program, signature: Signature) -> list[Node]:
    served = CallGraph(program).signature_nodes(signature)
    holders = [node.output() for node in served if node.op in op_kinds.VARIABLES]
    return sorted((value.node for value in written(program, served, holders)), key=lambda n: n.name)


def _initial(context: PassContext, holder: Node) -> np.ndarray:
    program = context.program
    setup = program.main_nodes(*(name for step in context.signature.setup for name in step))
    loading = ancestors([*program.init_nodes, *setup])
    fills = [n for n in holder.output().readers if n in loading and n.op.startswith("Assign")]
    key = context.facts.variables.keys.get(holder)
    value = context.weights.computed(fills[-1].inputs[1]) if fills else key and program.weights[key]
    if not isinstance(value, np.ndarray):
        raise InputError(
            f"The variable {holder.name} has no first value. Give a SavedModel that holds it."
        )
    return value
