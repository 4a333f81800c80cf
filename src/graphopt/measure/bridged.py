"""Runs a model whose signature has changed in the way that its original is called."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from graphopt.formats.state_files import read_state, taken_by
from graphopt.ir import Signature
from graphopt.ir.program import Carried, without_state
from graphopt.measure.subject import Subject, outline
from graphopt.rewriting.results import Bridge
from graphopt.targets.runner import Arrays, Loader

_QUANTISED = ("int8", "uint8")


class _Bridged:
    def __init__(self, inner: Loader, bridge: Bridge, front: Loader | None, _: Loader) -> None:
        self._bridge, self._state = bridge, bridge.first_state
        with contextlib.ExitStack() as stack:
            self._front = stack.enter_context(front.opened()) if front else None
            self._inner = stack.enter_context(inner.opened())
            self._closing = stack.pop_all()

    def run(self, _: Signature, feeds: Mapping[str, np.ndarray]) -> Arrays:
        bridge = self._bridge
        inner = self._front.run(bridge.front, feeds) if self._front and bridge.front else {}
        outputs = self._inner.run(bridge.after, crossed(bridge, feeds) | inner | self._state)
        self._state = {key: outputs[state.output] for key, state in bridge.carried.items()}
        return {former: outputs[key] for key, former in bridge.outputs.items()}

    def close(self) -> None:
        self._closing.close()


def crossed(bridge: Bridge, feeds: Mapping[str, np.ndarray]) -> Arrays:
    """The feeds that stay, under their new keys and with their axes in the new order."""
    new = {key: feeds[former] for key, former in bridge.inputs.items() if former in feeds}
    return new | {key: np.transpose(new[key], order).copy() for key, order in bridge.orders.items()}


def bridged(subject: Subject, bridge: Bridge, front: Loader | None = None) -> Subject:
    """It has the signature from `before`, and no graph to look into."""
    bridge = replace(bridge, witness=None)
    loaders = [
        replace(loader, opener=partial(_Bridged, loader, bridge, front))
        for loader in (replace(each, path=each.path.absolute()) for each in subject.loaders())
    ]
    face = outline(bridge.before, bridge.before.name, subject.path)
    return replace(subject, model=face, own_loaders=tuple(loaders))


def holding_state(subject: Subject, carried: Mapping[str, Carried], name: str | None) -> Subject:
    """It feeds each of its calls the state that the one before has returned."""
    if not carried:
        return subject
    after = subject.signature(name)
    before = without_state(after, carried)
    return bridged(subject, Bridge.keeping_keys(before, after, carried=carried))


def like_original(subject: Subject, original: Subject, name: str | None) -> Subject:
    """It is fed the state that the original keeps inside, and floats for its quantised inputs."""
    taken = original.signature(None if original.target else name)
    subject = _taking_floats(subject, taken) if subject.target else subject
    if not (stored := subject.model.program.carried or read_state(subject.path)):
        return subject
    own = None if subject.target else name
    carried = taken_by(subject.signature(own), stored)
    return holding_state(subject, {k: c for k, c in carried.items() if k not in taken.inputs}, own)


def _taking_floats(subject: Subject, original: Signature) -> Subject:
    """The runner of a file with quantised inputs scales the floats that it is given."""
    own = subject.signature(None)
    floats = {key for key, ref in original.inputs.items() if ref.dtype == "float32"}
    inputs = {
        key: replace(ref, dtype="float32") if key in floats and ref.dtype in _QUANTISED else ref
        for key, ref in own.inputs.items()
    }
    return replace(subject, model=outline(replace(own, inputs=inputs), own.name, subject.path))
