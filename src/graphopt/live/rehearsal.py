"""Runs traces on private copies of their variables, to compare and time them."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from graphopt.analysis import calls
from graphopt.analysis.effects import Effect, Effects
from graphopt.errors import RunError, reported
from graphopt.ir import Signature
from graphopt.live.trace import Trace
from graphopt.measure.verification import regions
from graphopt.measure.verification.gradients import compare_results
from graphopt.measure.verification.results import Comparison, Verification
from graphopt.measure.verification.verdicts import Terms
from graphopt.measure.verification.yardsticks import rounding_tolerance
from graphopt.targets.runner import Arrays
from graphopt.targets.tensorflow.tf2 import to_arrays
from graphopt.targets.tensorflow.training import by_name, with_gradients
from graphopt.tfapi import concrete
from graphopt.tfapi.devices import true_float32
from graphopt.tfapi.lazy import tf

_VARIABLE_UPDATES = ("Assign", "Resource", "Rng", "Stateful")


class Rehearsal:
    """Calls of one trace, with the backward pass if `train`. The user's variables never change."""

    def __init__(self, trace: Trace, arguments: Sequence[Any], train: bool) -> None:
        self.trace, self._arguments, self._train = trace, list(arguments), train
        self._variables = by_name(concrete.variables_of(trace.original, arguments))
        self._has_accelerator = any(
            d.device_type != "CPU" for d in tf.config.list_logical_devices()
        )
        self._copies = {
            name: tf.Variable(variable.read_value(), shape=variable.shape, trainable=False)
            for name, variable in self._variables.items()
        }

    @cached_property
    def _step(self) -> Any:
        return self._traced()

    def _traced(self) -> Any:
        """On a GPU, compiled code keeps its first call's precision, so a check has its own."""
        call = partial(self._call, self.trace.repeatable_function)
        return tf.function(call, autograph=False).get_concrete_function(self._tensors)

    @cached_property
    def result(self) -> Arrays:
        """The first call's outputs and gradients, and the variables after it."""
        with (
            reported("The training step fails" if self._train else "The call fails"),
            true_float32(),
        ):
            outputs, gradients = (self._traced() if self._has_accelerator else self._step)(
                self._tensors
            )
        leaves = filter(tf.is_tensor, tf.nest.flatten(outputs, expand_composites=True))
        found = {f"output {index}": leaf for index, leaf in enumerate(leaves)}
        found |= {f"variable {name}": copy.read_value() for name, copy in self._copies.items()}
        return to_arrays(found | gradients)

    def run(self, signature: Signature, feeds: Mapping[str, np.ndarray]) -> Arrays:
        """As a Runner, for timing: it makes its own call, and fetches nothing."""
        self._step(self._tensors)
        if self._has_accelerator:
            tf.test.experimental.sync_devices()
        return {}

    def close(self) -> None:
        pass

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {f"argument {index}": tuple(t.shape) for index, t in self._tensors.items()}

    @property
    def _tensors(self) -> dict[int, Any]:
        """Passed in, not captured, so that nothing is computed ahead of the call."""
        return {i: t for i, t in enumerate(self._arguments) if t.dtype != tf.resource}

    def _call(self, function: Any, tensors: dict[int, Any]) -> tuple[Any, dict[str, Any]]:
        handles = {id(v.handle): self._copies[name].handle for name, v in self._variables.items()}
        arguments = [tensors.get(i, handles.get(id(t), t)) for i, t in enumerate(self._arguments)]
        captures = [handles.get(id(t), t) for t in function.captured_inputs]

        def forward() -> Any:
            return concrete.call_flat(function, arguments, captures)

        if not self._train:
            return forward(), {}
        sources = {name: self._copies[name] for name, v in self._variables.items() if v.trainable}
        sources |= {f"argument {index}": tensor for index, tensor in tensors.items()}
        return with_gradients(forward, {k: s for k, s in sources.items() if s.dtype.is_floating})


def why_not_run(trace: Trace, arguments: Sequence[Any]) -> str | None:
    """Why a trial is impossible, or would leave a mark on the user's program."""
    if any(map(tf.is_symbolic_tensor, [*arguments, *trace.original.captured_inputs])):
        return "its arguments have no values while a caller is being traced"
    if tf.distribute.has_strategy() or any(
        isinstance(v, tf.distribute.DistributedValues) for v in trace.original.variables
    ):
        return "its variables are distributed"
    effects = Effects(trace.program)
    for node in (node for function in trace.program.functions.values() for node in function):
        if (
            effects.of(node) is Effect.WRITES
            and any(value.dtype == "resource" for value in node.inputs)
            and not (node.op.startswith(_VARIABLE_UPDATES) or calls.bodies(trace.program, node))
        ):
            return f"{node.op} would change state that cannot be copied"
    return None


def check_regions(trace: Trace, tolerance: float | None) -> Verification:
    with tf.init_scope():
        checks, unchecked_sites = regions.check_regions(trace.reports, tolerance)
    drifts = Terms.after(trace.reports, tolerance).drift_expected
    return Verification(regions=checks, drift_expected=drifts, unchecked_sites=unchecked_sites)


def check_rehearsal(
    reference: Rehearsal, candidate: Rehearsal, tolerance: float | None
) -> Verification:
    """Raises RunError when the reference itself cannot run."""
    expected = reference.result
    verification = check_regions(candidate.trace, tolerance)
    try:
        actual = candidate.result
    except RunError as error:
        verification.problems.append(f"The original runs, but the result does not. {error}.")
        return verification
    allowed = rounding_tolerance(reference.trace.program.nodes) if tolerance is None else tolerance
    informative = {
        name: array
        for name, array in expected.items()
        if not (name.startswith("variable ") and np.array_equal(array, actual[name]))
    }
    differences = compare_results(informative, actual, allowed)
    verification.comparisons.append(Comparison("", "live", reference.shapes, False, differences))
    return verification
