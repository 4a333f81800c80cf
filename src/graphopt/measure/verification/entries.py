"""Which signatures verification calls, and how far it varies their inputs."""

import dataclasses

import numpy as np

from graphopt.analysis.facts import Facts
from graphopt.analysis.training import selects_training
from graphopt.ir import Program, Signature, TensorRef
from graphopt.measure.verification.pairing import SignaturePair
from graphopt.measure.verification.recording import Entry
from graphopt.targets.runner import Arrays

_MAX_FLAGS = 6


def with_flags(entry: Entry, first: Program, second: Program) -> Entry:
    """A bare graph's callers can also feed a flag that has a default. One that selects
    training is no part of serving, and `drop-training` may fix it."""
    pair = entry.pair
    defaults = _defaults(first, pair.reference)
    if not first.signatures:
        shared = [
            name
            for name in defaults
            if name in second.main.fed
            if not selects_training(first, first.main[name], defaults[name])
        ]
        optional = {name: TensorRef(f"{name}:0", "bool", ()) for name in shared}
        reference, candidate = (
            dataclasses.replace(side, inputs={**optional, **side.inputs})
            for side in (pair.reference, pair.candidate)
        )
        pair = SignaturePair(reference, candidate)
    fed = next(entry.sampler.candidates()).feeds
    defaults = {
        key: defaults[ref.node_name]
        for key, ref in pair.reference.inputs.items()
        if ref.node_name in defaults
    }
    flags = [key for key, a in (defaults | fed).items() if a.dtype == bool and a.size == 1]
    return dataclasses.replace(entry, pair=pair, flags=flags[:_MAX_FLAGS], defaults=defaults)


def _defaults(program: Program, signature: Signature) -> Arrays:
    """Of the flags that the signature reads, by node name."""
    nodes = [n for n in program.main.find("PlaceholderWithDefault") if n.attr("dtype") == "bool"]
    facts = Facts(program)
    live = facts.calls.signature_nodes(signature) if nodes else {}
    values = {node.name: facts.of(node.inputs[0]).small for node in nodes if node in live}
    return {n: np.asarray(v) for n, v in values.items() if v is not None and v.shape == ()}
