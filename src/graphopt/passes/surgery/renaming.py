"""Other names for a model's signatures, inputs and outputs, and another order of axes."""

from difflib import get_close_matches
from typing import Annotated

from graphopt.analysis.entry_points import select_signature
from graphopt.errors import InputError
from graphopt.ir import Signature
from graphopt.ir.signature import find_input
from graphopt.passes.surgery import objects
from graphopt.passes.surgery.dropping import drop_other_signatures, drop_signatures, prune_main
from graphopt.passes.surgery.editing import Ends, SignatureEditor
from graphopt.rewriting import PassContext, Place, register_pass
from graphopt.rewriting.building import Builder
from graphopt.rewriting.results import Bridge, Site

_PLACE = Place("open")


@register_pass("rename", "changes-model", changes_signature=True, place=_PLACE)
def rename(context: PassContext, /, **names: str) -> None:
    """Give inputs, outputs or the signature itself other names, with options such as
    input_1=image."""
    editor, program = SignatureEditor(context), context.program
    old = editor.before
    if not names or not all(names.values()):
        raise InputError(f"rename needs names. Write rename:{next(iter(old.outputs))}=NEW,...")
    names = {name.removesuffix(":0"): new for name, new in names.items()}
    known = [*old.inputs, *old.outputs, old.name]
    for name in names:
        if not any(_renamed(key, {name: ""}, old) != key for key in known):
            listed = ", ".join(get_close_matches(name, list(filter(None, known)), 8, cutoff=0))
            raise InputError(f"The signature has nothing named {name}. It has: {listed}.")
    inputs, outputs = (_former_keys(ends, names, old) for ends in (editor.inputs, editor.outputs))
    after = old
    if (list(inputs), list(outputs)) != (list(old.inputs), list(old.outputs)):
        after = _declared(
            editor,
            {key: editor.inputs[former] for key, former in inputs.items()},
            {key: editor.outputs[former] for key, former in outputs.items()},
        )
    if old.name in names:
        after = _rename_signature(context, old.name, names[old.name])
    program.carried = {
        names.get(key, key): state._replace(output=names.get(state.output, state.output))
        for key, state in program.carried.items()
    }
    _report(context, Bridge(old, after, inputs, outputs), "rename")


@register_pass("signatures", "changes-model", changes_signature=True, place=_PLACE)
def signatures(
    context: PassContext,
    *,
    keep: Annotated[str | None, "the signatures that stay, joined by +"] = None,
    drop: Annotated[str | None, "the signatures that go"] = None,
) -> None:
    """Keep or drop signatures by name."""
    program = context.program
    if bool(keep) == bool(drop):
        raise InputError("Write either signatures:keep=A+B or signatures:drop=A+B.")
    named = {select_signature(program, name).name for name in (keep or drop or "").split("+")}
    gone = named if drop else program.signatures.keys() - named
    if gone == program.signatures.keys():
        raise InputError("That would drop every signature. Keep one.")
    before = program.signatures
    drop_signatures(program, gone)
    if program.object_graph is not None:
        prune_main(program)
    chosen = context.settings.signature
    after = select_signature(program, chosen if chosen in program.signatures else None)
    bridge = Bridge.keeping_keys(before[after.name], after)
    _report(context, bridge, f"drop {', '.join(sorted(gone))}" if gone else "")


@register_pass("nchw-inputs", "changes-model", changes_signature=True, place=_PLACE)
def nchw_inputs(
    context: PassContext,
    *,
    inputs: Annotated[str | None, "joined by +; without it, each input of four axes"] = None,
) -> None:
    """Make the signature take images with their channels first."""
    editor, main = SignatureEditor(context), context.program.main
    shapes = {key: editor.shape(value) for key, value in editor.inputs.items()}
    keys = [find_input(editor.before, name) for name in inputs.split("+")] if inputs else None
    keys = keys or [key for key, shape in shapes.items() if len(shape or ()) == 4]
    if not keys:
        raise InputError("No input is known to have four axes. Name one: nchw-inputs:inputs=NAME.")
    if context.program.object_graph is None:
        drop_other_signatures(context, editor.before)  # They may share the input.
    fed, orders, results = dict(editor.inputs), {}, editor.release_outputs()
    for key in keys:
        old, shape = fed[key], shapes[key] or (None,) * 4
        if len(shape) < 3:
            raise InputError(f"The input {key} has {len(shape)} axes, so it is no image. Omit it.")
        orders[key] = order = [0, len(shape) - 1, *range(1, len(shape) - 1)]
        fed[key] = editor.placeholder(key, old.dtype, tuple(shape[axis] for axis in order))
        main.redirect(
            old, Builder(fed[key].node).transpose(fed[key], [0, *range(2, len(shape)), 1])
        )
    after = editor.declare(fed, {key: tap.inputs[0] for key, tap in results.items()})
    prune_main(context.program)
    _report(context, Bridge.keeping_keys(editor.before, after, orders=orders), "channels first")


def _renamed(key: str, names: dict[str, str], signature: Signature) -> str:
    """The parts of a sparse or ragged value follow it."""
    stem, _, part = key.rpartition("/")
    if key not in names and stem in names and signature.name:
        return f"{names[stem]}/{part}"
    return names.get(key, key)


def _former_keys(ends: Ends, names: dict[str, str], signature: Signature) -> dict[str, str]:
    former: dict[str, str] = {}
    for key in ends:
        if (new := _renamed(key, names, signature)) in former:
            raise InputError(f"Both {former[new]} and {key} would be {new}. Choose another name.")
        former[new] = key
    return former


def _declared(editor: SignatureEditor, inputs: Ends, outputs: Ends) -> Signature:
    after = editor.declare(inputs, outputs)
    if editor.program.object_graph is not None:
        prune_main(editor.program)
    return after


def _rename_signature(context: PassContext, old: str, new: str) -> Signature:
    program, stored = context.program, context.program.meta.signature_def
    if new in stored:
        raise InputError(
            f"There is a signature {new}. Drop it first: --pass signatures:drop={new}."
        )
    stored[new].CopyFrom(stored[old])
    del stored[old]
    for child in objects.signature_map(program).children if program.object_graph else ():
        child.local_name = new if child.local_name == old else child.local_name
    return program.signatures[new]


def _report(context: PassContext, bridge: Bridge, what: str) -> None:
    context.report.bridge = bridge
    ends = context.program.main_nodes(*(ref.tensor for ref in bridge.after.refs))
    if what and ends:
        context.report.applied_sites.append(Site("", ends[-1].name, what, 1))
