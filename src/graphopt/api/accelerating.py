"""Rewriting a model or function of the running program."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from graphopt.errors import InputError, RunError, explained, summarise
from graphopt.formats.exporting import first_sentence
from graphopt.live.accelerated import Accelerated, Attempt, arguments_of, verified
from graphopt.live.keras_models import KerasSource
from graphopt.live.rehearsal import why_not_run
from graphopt.live.sources import FunctionSource, Source
from graphopt.live.trace import Trace
from graphopt.measure.hosts import Host
from graphopt.measure.timing.arena import Arena
from graphopt.pipelines.catalogue import BoundPass, PassList, resolve
from graphopt.search.outcome import Goal
from graphopt.search.running import LiveEvaluator
from graphopt.search.schedule import Schedule
from graphopt.search.search import Search
from graphopt.tfapi.keras_state import keras_of


def accelerate(
    model_or_function: Any,
    example_args: Any,
    passes: PassList | None = None,
    train: bool = False,
    *,
    example_kwargs: Mapping[str, Any] | None = None,
    budget: float = 120.0,
    verify: bool = True,
    tolerance: float | None = None,
) -> Accelerated:
    """Rewrite a Keras model, `tf.function` or concrete function, on its own variables.

    `example_args` is the tuple of one call's arguments. Without `passes`, a search of about
    `budget` seconds times candidates on that call. With `train`, the call is checked and timed
    with its gradients, and a Keras model is called with `training=True`. The check runs on copies
    of the variables, and raises VerificationError.
    """
    steps = [] if passes is None else _live_steps(passes)
    source = _source_of(model_or_function)
    is_keras = isinstance(source, KerasSource)
    # To Keras, a list is one argument: the inputs of a model that has several.
    is_packed = isinstance(example_args, tuple if is_keras else (tuple, list))
    args = tuple(example_args) if is_packed else (example_args,)
    mode = (
        {"training": True}
        if train and is_keras and _takes_training(model_or_function, args)
        else {}
    )
    advice = "Give a tuple of the arguments of one call, such as (x,)."
    with explained("Cannot trace a call with example_args", advice, _cause_of):
        call = source.call(args, {**mode, **(example_kwargs or {})})
        if call is None:
            raise TypeError("they are symbolic")
        arguments = arguments_of(call)
    trace = Trace.of(call.function)
    try:
        if passes is not None:
            rewritten = trace.rewritten(steps)
            evidence = verified(trace, rewritten, arguments, train, tolerance) if verify else None
            return Accelerated(model_or_function, source, steps, rewritten, evidence, tolerance)
        if obstacle := why_not_run(trace, arguments):
            raise InputError(
                f"The call cannot be timed, because {obstacle}. Name the passes, such as "
                "passes=['depthwise']."
            )
        with Arena(Host(has_deadlines=False)) as arena:
            schedule = Schedule(budget)
            evaluator = LiveEvaluator(trace, arguments, train, tolerance, arena)
            search = Search(evaluator, Goal(trainable_only=True), schedule)
            found = search.run()
    except RunError as error:
        raise RunError(
            f"The original does not run on example_args. {error}. Give arguments that it accepts."
        ) from error
    evidence = found.verification if verify else None
    draft = found.winner.draft
    fast = Accelerated(
        model_or_function, source, resolve(draft.passes), draft.model, evidence, tolerance
    )
    fast.speed_up = found.speed_up
    fast.attempts = [
        Attempt(list(t.passes) or [t.change], t.gain, t.reason or t.verdict) for t in search.trials
    ]
    return fast


def _takes_training(model: Any, args: tuple[Any, ...]) -> bool:
    """False when the example gives it by position."""
    return "training" not in list(inspect.signature(model.call).parameters)[: len(args)]


def _cause_of(error: Exception) -> str:
    """AutoGraph's message is a traceback, which ends in the cause."""
    if "in user code" not in str(error):
        return summarise(error)
    return first_sentence(Exception(re.split(r"\n\s*\w+(?:Error|Exception): ", str(error))[-1]))


def _source_of(original: Any) -> Source:
    if keras_of(original):
        return KerasSource(original)
    if not callable(original):
        raise InputError(
            f"A {type(original).__name__} cannot be called. Give a Keras model or a tf.function; "
            "for a stored model, use graphopt.rewrite."
        )
    return FunctionSource(original)


def _live_steps(passes: PassList) -> list[BoundPass]:
    steps = resolve(passes)
    for definition in (step.definition for step in steps):
        if definition.use != "trainable":
            cause = "bakes in the weights' values, so it would not follow the live variables"
        elif definition.fidelity == "changes-model" or definition.changes_signature:
            cause = "changes the model's weights or inputs, so the original's no longer fit"
        else:
            continue
        raise InputError(
            f"The pass {definition.name} {cause}. Use trainable passes here, or apply it to a "
            "copy with graphopt.rewrite(graphopt.load(model), ...)."
        )
    return steps
