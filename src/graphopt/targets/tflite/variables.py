"""State as TFLite's variables."""

from collections.abc import Mapping

from graphopt.analysis.entry_points import select_signature, signature_values
from graphopt.ir import Program
from graphopt.ir.program import Carried, without_state
from graphopt.rewriting.building import Builder
from graphopt.rewriting.replacing import add_waits


def keep_in_variables(program: Program, state: Mapping[str, Carried]) -> None:
    """The signature loses those inputs and outputs. A call reads all before it writes any."""
    main, signature = program.main, select_signature(program)
    kept, reads, writes = without_state(signature, state), [], []
    for key, (output, initial) in state.items():
        fed, last = signature_values(program, [signature.inputs[key], signature.outputs[output]])
        build, kind = Builder(fed.node), fed.node.pick("dtype", "shape")
        handle = build.op("VarHandleOp", **kind)
        handle.node.set_attr("shared_name", handle.node.name)  # The converter fetches it by that.
        program.run_on_loading(build.node("AssignVariableOp", handle, build.const(initial)))
        reads.append(build.node("ReadVariableOp", handle, dtype=fed.dtype))
        main.redirect(fed, reads[-1].output())
        main.remove(fed.node)
        writes.append(build.node("AssignVariableOp", handle, last))
    add_waits(reads, writes)
    add_waits(writes, program.main_nodes(*(ref.tensor for ref in kept.outputs.values())))
    program.declare(kept)
