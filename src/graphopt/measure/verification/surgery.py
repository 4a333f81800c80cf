"""Compares a model whose signature a pass has changed with the one before."""

import contextlib
from dataclasses import replace

from graphopt.formats.model import Model
from graphopt.measure.bridged import bridged, crossed
from graphopt.measure.hosts import Host
from graphopt.measure.request import Request
from graphopt.measure.safety import check_runnable
from graphopt.measure.samples import Sampler
from graphopt.measure.subject import Subject, stored
from graphopt.measure.verification import randomness
from graphopt.measure.verification.results import Verification, VerificationError
from graphopt.measure.verification.verdicts import Terms
from graphopt.measure.verification.verify import verify_subjects
from graphopt.rewriting.results import Bridge
from graphopt.targets.runner import Arrays, Loader
from graphopt.targets.tensorflow.loaders import tensorflow_loader


def verify_surgery(
    before: Subject, after: Subject, bridge: Bridge, request: Request, tolerance: float | None
) -> Verification:
    """Raises VerificationError. After a cut, the reference is the original's inner values."""
    with contextlib.ExitStack() as stack:
        model = _witness(before.model, bridge)
        is_random = randomness.random_source(model.program, bridge.before) is not None
        if is_random:  # The verifier's own retry cannot seed a model behind a bridge.
            model = randomness.seeded(model)
            after = stack.enter_context(stored(randomness.seeded(after.model)))
        if model is not before.model:
            before = replace(stack.enter_context(stored(model)), label=before.label)
        if is_cut := bridge.witness is not None:
            before = replace(before, own_loaders=(_session(before),))
        candidate = bridged(after, bridge, _session(before) if bridge.front else None)
        request = request.about(bridge.before)
        result = verify_subjects(before, candidate, request, Terms(tolerance, skips_checks=is_cut))
    if is_random:
        result.warnings.append("The model draws random numbers, so both ran with fixed seeds.")
    if not result.ok:
        raise VerificationError(result)
    return result


def feeds_behind(model: Model, bridge: Bridge, request: Request) -> Arrays:
    """What the new signature takes for a call of the old one, which the request describes."""
    witness = _witness(model, bridge)
    sampler = Sampler(witness.program, bridge.front or bridge.before, request)
    if bridge.front is None:
        return crossed(bridge, next(sampler.candidates()).feeds) | bridge.first_state
    check_runnable(witness.program, bridge.front, request.allow_side_effects)
    with stored(witness) as subject, Host().opened(_session(subject)) as runner:
        sample, inner = sampler.first_accepted(runner)
    return crossed(bridge, sample.feeds) | inner


def _witness(model: Model, bridge: Bridge) -> Model:
    if bridge.witness is None:
        return replace(model, only_selected=True) if len(model.programs) > 1 else model
    return replace(model, programs=[bridge.witness], selected=0)


def _session(subject: Subject) -> Loader:
    return tensorflow_loader(subject.path.absolute(), "session", subject.model.program.tags)
