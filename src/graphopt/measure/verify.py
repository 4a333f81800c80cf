"""Runs two models on the same inputs, in each loader, and compares what they give."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.analysis.entry_points import select_signature
from graphopt.analysis.fact import merged_shape
from graphopt.errors import InputError, RunError
from graphopt.formats.model import Model
from graphopt.ir import Program, Signature, types
from graphopt.measure.compare import LOW_PRECISION_TOLERANCE, TOLERANCE, compare
from graphopt.measure.observe import first_difference
from graphopt.measure.request import Request
from graphopt.measure.safety import check_runnable, nodes_run
from graphopt.measure.samples import Sample, Sampler
from graphopt.measure.subject import Subject, stored
from graphopt.measure.verification import Comparison, Verification
from graphopt.runtimes import Arrays, Target, opened

_SECOND_BATCH = 3


@dataclass(frozen=True)
class _Entry:
    """A signature as each model spells it, and where its feeds come from."""

    reference: Signature
    candidate: Signature
    sampler: Sampler


@dataclass(frozen=True)
class _Call:
    entry: _Entry
    sample: Sample


def verify_subjects(
    reference: Subject,
    candidate: Subject,
    request: Request,
    tolerance: float | None = None,
    drift_expected: bool = False,
) -> Verification:
    """Raises InputError when the reference itself cannot run."""
    result = _Verifier(reference, candidate, request, tolerance, drift_expected).run()
    signature = reference.signature(request.signature)
    is_wrong_in_value = not result.ok and not result.problems
    if is_wrong_in_value and (source := _random_source(reference.model.program, signature)):
        request.progress("Comparing again with fixed random seeds")
        with stored(_seeded(reference.model)) as first, stored(_seeded(candidate.model)) as second:
            result = _Verifier(first, second, request, tolerance, drift_expected).run()
        result.warnings.append(f"{source} draws random numbers, so both ran with fixed seeds.")
        if not result.ok:
            result.problems.append(
                f"{source} draws random numbers and the outputs differ even with fixed seeds, so "
                "the comparison is impossible. Check the result yourself, and use --no-verify."
            )
    return result


class _Verifier:
    def __init__(
        self,
        reference: Subject,
        candidate: Subject,
        request: Request,
        tolerance: float | None,
        drift_expected: bool,
    ) -> None:
        self.reference, self.candidate, self.request = reference, candidate, request
        self.result = Verification(drift_expected=drift_expected)
        self.signature = reference.signature(request.signature)
        self.tolerance = (
            _default_tolerance(reference, self.signature) if tolerance is None else tolerance
        )

    def run(self) -> Verification:
        first, second = self.reference.model, self.candidate.model
        self._compare_programs(first.program, second.program, is_main=True)
        for program in [] if first.only_selected or self.request.signature else first.programs:
            twin = next((p for p in second.programs if set(p.tags) == set(program.tags)), None)
            if program is not first.program and twin is not None:
                try:
                    self._compare_programs(program, twin, is_main=False)
                except InputError as error:
                    self._skipped(f"The MetaGraph {','.join(program.tags)}", error)
        return self.result

    def _compare_programs(self, first: Program, second: Program, is_main: bool) -> None:
        entries = list(self._entries(first, second, is_main))
        if not entries or self.result.problems:
            return
        own = {target.runtime: target for target in self.reference.targets(first)}
        runtime, calls, expected = self._run_reference(list(own.values()), entries)
        if is_main:
            self._warn_if_uninformative(
                [o for c, o in zip(calls, expected, strict=True) if c.entry is entries[0]]
            )
        attempts = 0
        for target in self.candidate.targets(second):
            self.request.progress(f"Running the result ({target.runtime} loader)")
            other = own.get(target.runtime) if target.runtime != runtime else None
            attempts += self._check_candidate(target, other, calls, expected)
        if not attempts:
            self.result.problems.append("No loader runs both models.")
        if is_main and not self.result.ok and not self.result.problems:
            self.request.progress("Looking for the first tensor that differs")
            self.result.first_difference = first_difference(
                (self.reference.model, self.candidate.model),
                (entries[0].reference, entries[0].candidate),
                calls[0].sample.feeds,
                self.tolerance,
            )

    def _entries(self, first: Program, second: Program, is_main: bool) -> Iterator[_Entry]:
        """The chosen signature must run. The others are compared where they can be."""
        request = self.request
        chosen = self.signature if is_main else select_signature(first)
        others = [] if request.signature else first.signatures.values()
        for signature in [chosen, *(other for other in others if other.name != chosen.name)]:
            is_chosen = is_main and signature is chosen
            shares_inputs = _input_types(signature) == _input_types(self.signature)
            own = request if shares_inputs else dataclasses.replace(request, inputs=None, shapes={})
            twin = _counterpart(signature, second)
            if isinstance(twin, str):
                self.result.problems.append(twin)
                continue
            try:
                check_runnable(first, signature, request.allow_side_effects)
                check_runnable(second, twin, request.allow_side_effects)
                yield _Entry(signature, twin, Sampler(first, _narrowed(signature, twin), own))
            except InputError as error:
                if is_chosen:
                    raise
                self._skipped(f"The signature {signature.name}", error)

    def _run_reference(
        self, targets: list[Target], entries: list[_Entry]
    ) -> tuple[str, list[_Call], list[Arrays]]:
        errors = []
        for target in targets:
            self.request.progress(f"Running the original ({target.runtime} loader)")
            try:
                return target.runtime, *self._record(target, entries)
            except RunError as error:
                errors.append(error)
        raise RunError(
            f"{self.reference.label} does not run here, so nothing can be compared. {errors[0]}. "
            "To rewrite without a check, use --no-verify."
        ) from errors[0]

    def _record(self, target: Target, entries: list[_Entry]) -> tuple[list[_Call], list[Arrays]]:
        calls: list[_Call] = []
        expected: list[Arrays] = []
        with opened(target) as runner:
            for entry in entries:
                # A second call shows carried state, and a second batch size a baked-in one.
                batches = [1, _SECOND_BATCH if entry.sampler.has_free_batch else 1]
                for seed, batch in enumerate(batches if entry is entries[0] else batches[-1:]):
                    try:
                        sample, outputs = entry.sampler.first_accepted(runner, batch, seed)
                    except RunError as error:
                        if not calls:
                            raise
                        self._skipped(
                            f"The signature {entry.reference.name} at batch {batch}", error
                        )
                    else:
                        calls.append(_Call(entry, sample))
                        expected.append(outputs)
        return calls, expected

    def _check_candidate(
        self, target: Target, other: Target | None, calls: list[_Call], expected: list[Arrays]
    ) -> bool:
        """False when the original does not run in this loader either."""
        actual = _replay(target, calls, of_candidate=True)
        found = self._comparisons(target, calls, expected, actual)
        if isinstance(actual, RunError) or not all(d.agrees for c in found for d in c.outputs):
            # Loaders differ, and rejected samples may have changed the original's state.
            fresh = self.reference.targets()[0] if other is None else other
            if other is not None or not self.result.drift_expected:
                again = _replay(dataclasses.replace(fresh, tags=target.tags or fresh.tags), calls)
                if not isinstance(again, RunError):
                    found = self._comparisons(target, calls, again, actual)
                elif other is not None:
                    return False
        if isinstance(actual, RunError):
            self.result.problems.append(f"The original runs, but the result does not. {actual}.")
        self.result.comparisons += found
        return True

    def _comparisons(
        self,
        target: Target,
        calls: list[_Call],
        expected: list[Arrays],
        actual: list[Arrays] | RunError,
    ) -> list[Comparison]:
        if isinstance(actual, RunError):
            return []
        return [
            Comparison(
                call.entry.reference.name,
                target.runtime,
                {name: array.shape for name, array in call.sample.feeds.items()},
                bool(call.sample.assumed),
                [compare(name, want[name], got.get(name), self.tolerance) for name in want],
            )
            for call, want, got in zip(calls, expected, actual, strict=True)
        ]

    def _warn_if_uninformative(self, runs: list[Arrays]) -> None:
        for name in runs[0]:
            values = np.concatenate([outputs[name].ravel() for outputs in runs])
            is_lone_number = runs[0][name].size == 1 and self.request.inputs is not None
            if values.dtype.kind == "f" and values.size and not np.isfinite(values).any():
                what = "NaN or infinite"
            elif not is_lone_number and (
                (values == values[:1]).all() or self._ignores_inputs([r[name] for r in runs])
            ):
                what = "constant"
            else:
                continue
            self.result.warnings.append(
                f"The output {name} is {what} on these inputs, so comparing it proves nothing. "
                "Give real inputs with --inputs."
            )

    def _ignores_inputs(self, arrays: list[np.ndarray]) -> bool:
        first, last = arrays[0], arrays[-1]
        if self.request.inputs is not None or len(arrays) < 2 or not self.signature.inputs:
            return False
        return compare(
            "", first, last[: len(first)] if last.ndim and first.ndim else last, 1e-7
        ).agrees

    def _skipped(self, what: str, error: InputError) -> None:
        self.result.warnings.append(f"{what} was not compared. {str(error).rstrip('.')}.")


def _replay(
    target: Target, calls: list[_Call], of_candidate: bool = False
) -> list[Arrays] | RunError:
    try:
        with opened(target) as runner:
            return [
                runner.run(c.entry.candidate if of_candidate else c.entry.reference, c.sample.feeds)
                for c in calls
            ]
    except RunError as error:
        return error


def _input_types(signature: Signature) -> dict[str, object]:
    return {name: (ref.dtype, ref.shape) for name, ref in signature.inputs.items()}


def _counterpart(signature: Signature, program: Program) -> Signature | str:
    """The same entry point in the other model, or why there is none."""
    if signature.name in program.signatures:
        twin = program.signatures[signature.name]
    elif program.signatures and signature.name:
        return f"The second model has no signature {signature.name}."
    elif program.signatures:
        twin = select_signature(program)
    else:
        refs = [*signature.inputs.values(), *signature.outputs.values()]
        own = select_signature(program)
        if signature.name or not all(ref.node_name in program.main for ref in refs):
            twin = own
        else:
            inputs = {name: own.inputs.get(name, ref) for name, ref in signature.inputs.items()}
            twin = dataclasses.replace(signature, inputs=inputs)
    for name, ref in signature.inputs.items():
        other = twin.inputs.get(name)
        if other is None or other.dtype != ref.dtype:
            return f"The second model has no {ref.dtype} input {name}."
        if not types.shapes_compatible(ref.shape, other.shape):
            return f"The models take different shapes for {name}."
    return twin


def _narrowed(signature: Signature, twin: Signature) -> Signature:
    """With input shapes that both accept."""
    inputs = {
        name: dataclasses.replace(ref, shape=merged_shape(ref.shape, twin.inputs[name].shape))
        for name, ref in signature.inputs.items()
    }
    return dataclasses.replace(signature, inputs=inputs)


def _default_tolerance(subject: Subject, signature: Signature) -> float:
    """A model that computes in half precision rounds that coarsely, whatever its outputs are."""
    dtypes = {
        node.output().dtype
        for node in nodes_run(subject.model.program, signature)
        if node.op in op_kinds.BATCH_MATMULS or node.op in ("MatMul", "Einsum") or "Conv" in node.op
    }
    return max([TOLERANCE, *(LOW_PRECISION_TOLERANCE.get(dtype or "", 0) for dtype in dtypes)])


def _random_source(program: Program, signature: Signature) -> str | None:
    nodes = nodes_run(program, signature)
    return next((f"{n.name} ({n.op})" for n in nodes if n.op in op_kinds.RANDOM), None)


def _seeded(model: Model) -> Model:
    seeded = model.copy()
    for graph in (graph for program in seeded.programs for graph in program.graphs):
        for node in graph.find(*op_kinds.RANDOM):
            if not node.attr("seed") and not node.attr("seed2"):
                node.set_attr("seed", 1)
    return seeded
