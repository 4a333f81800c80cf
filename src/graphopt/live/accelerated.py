"""The callable that `accelerate` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from graphopt.display import Displayed
from graphopt.errors import InputError
from graphopt.live.keras_models import Loops
from graphopt.live.rehearsal import Rehearsal, check_regions, check_rehearsal, why_not_run
from graphopt.live.sources import Call, Source
from graphopt.live.trace import Trace
from graphopt.measure.caveats import recorded_caveats
from graphopt.measure.timing.paired import SpeedUp
from graphopt.measure.verification.results import Verification, VerificationError
from graphopt.pipelines.catalogue import BoundPass
from graphopt.rewriting.results import PassReport
from graphopt.tfapi import concrete
from graphopt.tfapi.lazy import tf


@dataclass(frozen=True)
class Attempt:
    passes: list[str]
    speed_up: SpeedUp | None
    """Over the best before it. None when it was not timed."""
    outcome: str


class Accelerated(Displayed):
    """Call it as you would call the original. It reads and updates the original's variables."""

    def __init__(
        self,
        original: Any,
        source: Source,
        steps: Sequence[BoundPass],
        trace: Trace,
        verification: Verification | None,
        tolerance: float | None,
    ) -> None:
        self.original = original
        self.passes: list[PassReport] = trace.reports
        """What each pass did to the example call."""
        self.verification = verification
        """Of the example call. None when it was skipped."""
        self.caveats = recorded_caveats(trace.reports)
        """How a caller can tell it from the original."""
        self.speed_up: SpeedUp | None = None
        """Over the original, on the example call. None unless the passes were searched for."""
        self.attempts: list[Attempt] = []
        """What the search tried."""
        self._source, self._steps, self._tolerance = source, list(steps), tolerance
        self._functions = {trace.original: trace.function}
        self._loops = Loops(original, self) if hasattr(original, "fit") else None

    def __repr__(self) -> str:
        passes = ", ".join(report.name for report in self.passes if report.applied_sites)
        return f"<Accelerated {type(self.original).__name__}: {passes or 'unchanged'}>"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(args, kwargs)

    @property
    def trainable_variables(self) -> list[Any]:
        """The original's."""
        if hasattr(self.original, "trainable_variables"):
            return list(self.original.trainable_variables)
        return list(next(iter(self._functions)).trainable_variables)

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        """The compiled Keras model's own `fit`, with the rewritten graph as its forward pass."""
        return self._loop("fit", args, kwargs)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        return self._loop("evaluate", args, kwargs)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        return self._loop("predict", args, kwargs)

    def _loop(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._loops is None:
            raise InputError(f"Only a Keras model has {method}. Call the result in your own loop.")
        return self._loops.run(method, args, kwargs)

    @concrete.without_autograph
    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = self._source.call(args, kwargs)
        if call is None:
            return self._source.run_original(args, kwargs)
        if call.function not in self._functions:
            self._functions[call.function] = self._rewritten(call)
        return call.finish(self._functions[call.function](*call.args, **call.kwargs))

    def _rewritten(self, call: Call) -> Any:
        """Another trace than the example's, such as the other value of `training`."""
        if not self._steps:
            return call.function
        before = Trace.of(call.function)
        after = before.rewritten(self._steps)
        if self.verification is not None:
            with tf.init_scope():  # It hides the trials from the caller's gradient tape.
                verified(before, after, arguments_of(call), False, self._tolerance)
        return after.function


def arguments_of(call: Call) -> list[Any]:
    return concrete.flat_arguments(call.function, call.args, call.kwargs)


def verified(
    before: Trace, after: Trace, arguments: Sequence[Any], train: bool, tolerance: float | None
) -> Verification:
    """Raises VerificationError."""
    if obstacle := why_not_run(before, arguments):
        verification = check_regions(after, tolerance)
        verification.warnings.append(f"The whole call was not compared, because {obstacle}.")
    else:
        reference = Rehearsal(before, arguments, train)
        candidate = Rehearsal(after, arguments, train) if after.is_rewritten else reference
        verification = check_rehearsal(reference, candidate, tolerance)
    if not verification.ok:
        raise VerificationError(verification, after.reports)
    return verification
