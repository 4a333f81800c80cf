"""Finds, for an entry point of one model, the same one in another."""

import dataclasses
from dataclasses import dataclass

from graphopt.analysis.entry_points import select_signature
from graphopt.analysis.fact import merged_shape
from graphopt.ir import Program, Signature, types


class MismatchError(Exception):
    """The second model cannot be called in the way of the first. The message says why."""


@dataclass(frozen=True)
class SignaturePair:
    """One entry point, as each model spells it."""

    reference: Signature
    candidate: Signature

    @classmethod
    def find(cls, reference: Signature, program: Program) -> "SignaturePair":
        candidate = _counterpart(reference, program)
        for name, ref in reference.inputs.items():
            other = candidate.inputs.get(name)
            if other is None or other.dtype != ref.dtype:
                raise MismatchError(f"The second model has no {ref.dtype} input {name}.")
            if not types.shapes_compatible(ref.shape, other.shape):
                raise MismatchError(f"The models take different shapes for {name}.")
        return cls(reference, candidate)


def narrowed_to(signature: Signature, other: Signature) -> Signature:
    """With the input shapes that the other accepts too."""
    inputs = {
        name: dataclasses.replace(ref, shape=merged_shape(ref.shape, other.inputs[name].shape))
        for name, ref in signature.inputs.items()
    }
    return dataclasses.replace(signature, inputs=inputs)


def takes_same_inputs(first: Signature, second: Signature) -> bool:
    def declared(signature: Signature) -> dict[str, object]:
        return {name: (ref.dtype, ref.shape) for name, ref in signature.inputs.items()}

    return declared(first) == declared(second)


def _counterpart(signature: Signature, program: Program) -> Signature:
    if signature.name in program.signatures:
        return program.signatures[signature.name]
    if program.signatures and signature.name:
        raise MismatchError(f"The second model has no signature {signature.name}.")
    own = select_signature(program)
    if (
        own.name
        or signature.name
        or not all(ref.node_name in program.main for ref in signature.refs)
    ):
        return own
    # Two bare graphs: the second is asked for the first one's tensors, whatever its leaves are.
    inputs = {name: own.inputs.get(name, ref) for name, ref in signature.inputs.items()}
    setup = [name for step in signature.setup for name in step]
    steps = signature.setup if all(name in program.main for name in setup) else own.setup
    return dataclasses.replace(signature, inputs=inputs, setup=steps)
