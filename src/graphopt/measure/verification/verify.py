"""Runs two models on the same inputs, in each loader, and compares what they give."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from functools import partial

from graphopt.analysis.entry_points import select_signature
from graphopt.analysis.shape_branches import Sizes, timed_shapes
from graphopt.errors import InputError, RunError, first_working
from graphopt.ir import Program, Signature
from graphopt.measure.caveats import needs_xla
from graphopt.measure.hosts import PROBING, Host
from graphopt.measure.observe import first_difference
from graphopt.measure.request import Request
from graphopt.measure.safety import acts_outside, check_runnable, nodes_run
from graphopt.measure.samples import Sampler
from graphopt.measure.subject import Subject, outline, stored
from graphopt.measure.verification import entries, randomness
from graphopt.measure.verification.compare import TOLERANCE
from graphopt.measure.verification.host_pairs import Hosts, borrowed
from graphopt.measure.verification.informative import uninformative_outputs
from graphopt.measure.verification.original import Original
from graphopt.measure.verification.pairing import (
    MismatchError,
    SignaturePair,
    narrowed_to,
    takes_same_inputs,
)
from graphopt.measure.verification.platforms import runnable_here
from graphopt.measure.verification.probes import Kind, Prober
from graphopt.measure.verification.recording import (
    Entry,
    Lane,
    Outcome,
    RecordedCall,
    Recording,
    record,
    replay,
)
from graphopt.measure.verification.regions import check_regions
from graphopt.measure.verification.results import Verification, VerificationError
from graphopt.measure.verification.verdicts import Terms, Verdicts
from graphopt.measure.verification.yardsticks import LOOSE
from graphopt.passes.no_xla.stablehlo import opened
from graphopt.rewriting.results import Caveat, PassReport
from graphopt.targets.runner import Loader, Runner
from graphopt.tfapi.devices import true_float32

# From about this many nodes, XLA takes seconds to compile each new shape.
_SLOW_TO_COMPILE = 500
_WRAPPING = ("Call", "Identity", "NoOp", "Result")


def verify_subjects(
    reference: Subject, candidate: Subject, request: Request, terms: Terms
) -> Verification:
    """Raises InputError when the reference itself cannot run."""
    replaced: list[str] = []
    with (
        borrowed() as hosts,
        true_float32(),
        runnable_here(reference, replaced) as first,
        runnable_here(candidate, replaced) as second,
    ):
        verify = _verify_converted if first.target or second.target else _verify_graphs
        result = verify(first, second, request, terms, hosts)
    result.warnings += replaced
    return result


def _verify_graphs(
    reference: Subject, candidate: Subject, request: Request, terms: Terms, hosts: Hosts
) -> Verification:
    verifier = _Verifier(reference, candidate, request, terms, hosts)
    result = verifier.run()
    if result.problems or all(found.agrees for found in result.differences):
        return result
    source = randomness.random_source(reference.model.program, verifier.signature)
    if source is None:
        return verifier.located()
    request.progress("Comparing again with fixed random seeds")
    with (
        stored(randomness.seeded(reference.model)) as first,
        stored(randomness.seeded(candidate.model)) as second,
    ):
        verifier = _Verifier(first, second, request, terms, hosts)
        verifier.run()
        result = verifier.located()
    draws = f"{source.name} ({source.op}) draws random numbers"
    result.warnings.append(f"{draws}, so both models ran with fixed seeds.")
    if not result.ok:
        result.problems.append(
            f"{draws} and the outputs differ even with fixed seeds, so the comparison is "
            "impossible. Check the result yourself, and use --no-verify."
        )
    return result


def _verify_converted(
    reference: Subject, candidate: Subject, request: Request, terms: Terms, hosts: Hosts
) -> Verification:
    """A converted file holds one signature, and no graph to look into or to seed."""
    source = candidate if reference.target else reference
    signature = source.signature(request.signature)
    first, second = (
        dataclasses.replace(
            subject, model=outline(subject.signature(None), signature.name, subject.path)
        )
        if subject.target
        else subject
        for subject in (reference, candidate)
    )
    request = request.about(signature)
    terms = dataclasses.replace(terms, is_converted=True, skips_checks=True)
    result = _Verifier(first, second, request, terms, hosts).run()
    if not result.ok and (node := randomness.random_source(source.model.program, signature)):
        result.problems.append(
            f"{node.name} ({node.op}) draws random numbers, and each runtime draws its own. "
            "Check the result yourself, and use --no-verify."
        )
    return result


class _Verifier:
    def __init__(
        self, reference: Subject, candidate: Subject, request: Request, terms: Terms, hosts: Hosts
    ) -> None:
        self.reference = dataclasses.replace(reference, train=request.train)
        self.candidate = dataclasses.replace(candidate, train=request.train)
        self.request, self._hosts = request, hosts
        self._compiles = needs_xla(candidate.model.program)
        self.terms = dataclasses.replace(terms, skips_checks=terms.skips_checks or self._compiles)
        self.result = Verification(drift_expected=terms.drift_expected)
        self.signature = reference.signature(request.signature)
        self._recording: Recording | None = None

    def run(self) -> Verification:
        first, second = self.reference.model, self.candidate.model
        self._recording = self._compare_programs(first.program, second.program, self.signature)
        if self._recording is not None:
            self._warn_if_uninformative(self._recording.calls)
        for program in [] if first.only_selected or self.request.signature else first.programs:
            twin = next((p for p in second.programs if set(p.tags) == set(program.tags)), None)
            if program is not first.program and twin is not None:
                try:
                    self._compare_programs(program, twin, select_signature(program))
                except InputError as error:
                    self._skipped(f"The MetaGraph {','.join(program.tags)}", error)
        if self.result.on == "gpu" and not self.candidate.target:
            self.result.unchecked.append("the CPU's kernels, which --on cpu checks")
        for lines in (self.result.unchecked, self.result.warnings):
            lines[:] = dict.fromkeys(lines)
        return self.result

    def located(self) -> Verification:
        """The result, with the first tensor that differs if the outputs do."""
        wrong = [
            (found.signature, found.probe, found.shapes)
            for found in self.result.comparisons
            if not all(output.agrees for output in found.outputs)
        ]
        calls = self._recording.calls if self._recording and not self.result.ok else []
        call = next((c for c in calls if (c.pair.reference.name, c.kind, c.shapes) in wrong), None)
        if self._recording and call:
            self.request.progress("Looking for the first tensor that differs")
            self.result.first_difference = first_difference(
                self._recording.lane.host,
                (self.reference.model, self.candidate.model),
                (call.pair.reference, call.pair.candidate),
                call.feeds,
                self.terms.tolerance or TOLERANCE,
            )
        return self.result

    def _compare_programs(
        self, first: Program, second: Program, chosen: Signature
    ) -> Recording | None:
        try:
            planned = list(self._entries(first, second, chosen))
        except MismatchError as error:
            self.result.problems.append(str(error))
            return None
        hosts = self._hosts_for(first, second, chosen)
        own = {loader.runtime: loader for loader in self.reference.loaders(first)}
        with self._recorded(hosts, list(own.values()), planned) as (recording, original):
            for what, refusal in recording.skipped:
                self._skipped(what, refusal)
            self.result.unchecked += recording.unchecked
            verdicts = Verdicts(opened(first).program, original, self.terms, self.result)

            def judged(lane: Lane, outcomes: dict[RecordedCall, Outcome]) -> bool:
                twin = Lane(lane.host, own.get(lane.loader.runtime, recording.lane.loader))
                return verdicts.add(lane, twin, outcomes)

            self.request.progress("Running the result")
            lanes = self._lanes(hosts, self.candidate.loaders(second))
            outcomes = self._replayed(lanes, recording.calls, second, original)
            unusable = [lane for lane in lanes if not judged(lane, outcomes[lane])]
            # Where the original does not run either, another loader may serve for that setting.
            for lane in list(unusable):
                for loader in self.candidate.loaders(second):
                    if (other := Lane(lane.host, loader)) not in lanes:
                        lanes.append(other)
                        if not judged(other, replay(other, recording.calls, of_candidate=True)):
                            unusable.append(other)
        self._note_unused([lane for lane in lanes if lane not in unusable], lanes)
        return recording

    def _hosts_for(self, first: Program, second: Program, chosen: Signature) -> list[Host]:
        """A Python callback, or an op that only this process has registered, keeps a model here."""
        ops = {op for program in (first, second) for g in program.graphs for op in g.op_types}
        local = self._hosts.lack(ops) or [
            n.op for n in nodes_run(first, chosen) if "PyFunc" in n.op
        ]
        if not local:
            return list(self._hosts.pair)
        self.result.unchecked.append(f"the other oneDNN setting, since {local[0]} runs only here")
        return [Host()]

    def _lanes(self, hosts: list[Host], loaders: list[Loader]) -> list[Lane]:
        """Each loader and each setting once. Both loaders have the same optimiser and kernels."""
        if self.candidate.target:
            return [Lane(hosts[-1], loaders[0])]
        count = max(len(hosts), len(loaders))
        return [Lane(hosts[i % len(hosts)], loaders[i % len(loaders)]) for i in range(count)]

    def _replayed(
        self, lanes: list[Lane], calls: list[RecordedCall], program: Program, original: Original
    ) -> dict[Lane, dict[RecordedCall, Outcome]]:
        shares = [calls] * len(lanes)
        is_large = sum(map(len, program.graphs)) > _SLOW_TO_COMPILE
        if self._compiles and is_large and not original.keeps_state:
            resized = [c for c in calls if c.shapes != calls[0].shapes and not c.is_rejected]
            shares = [
                [c for c in calls if c not in resized[1:] or c in resized[1 + i :: len(lanes)]]
                for i in range(len(lanes))
            ]
        runs = [
            partial(replay, *each, of_candidate=True) for each in zip(lanes, shares, strict=True)
        ]
        is_parallel = len({lane.host for lane in lanes}) == 2
        outcomes = self._hosts.both(*runs) if is_parallel else [run() for run in runs]
        return dict(zip(lanes, outcomes, strict=True))

    def _note_unused(self, usable: list[Lane], tried: list[Lane]) -> None:
        if not usable:
            self.result.problems.append("No loader runs both models.")
        for host in {lane.host for lane in tried} - {lane.host for lane in usable}:
            setting = "on" if host.onednn else "off"
            self.result.unchecked.append(f"oneDNN {setting}, where the original does not run")

    def _entries(self, first: Program, second: Program, chosen: Signature) -> Iterator[Entry]:
        """The chosen signature must run. The others are compared where they can be."""
        request = self.request
        unfed = dataclasses.replace(request, inputs=None, shapes={})
        others = [] if request.signature else first.signatures.values()
        for signature in [chosen, *(other for other in others if other.name != chosen.name)]:
            pair = SignaturePair.find(signature, second)
            own = request if takes_same_inputs(signature, self.signature) else unfed
            if own.inputs is None and not own.shapes and (timed := _timed(pair, first, second)):
                own = dataclasses.replace(own, shapes=timed[0])
            try:
                check_runnable(first, pair.reference, request.allow_side_effects)
                check_runnable(second, pair.candidate, request.allow_side_effects)
                entry = Entry(
                    pair, Sampler(first, narrowed_to(signature, pair.candidate), own), None
                )
                is_alias = signature is not chosen and _computes_the_same(first, signature, chosen)
                yield entry if is_alias else self._probing(entry, first, second)
            except InputError as error:
                if signature is chosen:
                    raise
                self._skipped(f"The signature {signature.name}", error)

    def _probing(self, entry: Entry, first: Program, second: Program) -> Entry:
        signature, terms = entry.pair.reference, self.terms
        if self.reference.target:
            self.result.unchecked.append("other inputs, since the first model has no graph to read")
            return entry
        if any(map(acts_outside, nodes_run(first, signature))):
            self.result.unchecked.append("other inputs, since each call has side effects")
            return entry
        is_tight = not terms.is_inexact and (terms.tolerance or 0) <= LOOSE
        is_far = is_tight and not self.request.train
        if not is_far:
            reason = "gradients are unstable there" if is_tight else "the result may be approximate"
            self.result.unchecked.append(f"negative integers and large magnitudes, since {reason}")
        model, timed = self.reference.model, _timed(entry.pair, first, second)
        model = dataclasses.replace(model, selected=model.programs.index(first))
        entry = dataclasses.replace(
            entry, prober=partial(Prober, model, signature, entry.sampler, is_far, timed)
        )
        if terms.is_converted and randomness.random_source(first, signature):
            return entry  # A flag may switch on dropout, which no two runtimes draw alike.
        return entries.with_flags(entry, first, second)

    @contextlib.contextmanager
    def _recorded(
        self, hosts: list[Host], loaders: list[Loader], planned: list[Entry]
    ) -> Iterator[tuple[Recording, Original]]:
        """In the first lane that runs the original. It stays loaded for later questions."""

        def attempt(lane: Lane) -> tuple[Recording, Runner, contextlib.ExitStack]:
            self.request.progress(f"Running the original ({lane.loader.runtime} loader)")
            with contextlib.ExitStack() as stack:
                runner = stack.enter_context(lane.host.opened(lane.loader, PROBING))
                return record(lane, runner, planned), runner, stack.pop_all()

        lanes = [Lane(host, loader) for host in hosts for loader in loaders]
        try:
            recording, runner, closing = first_working(lanes, attempt)
        except RunError as error:
            raise RunError(
                f"{self.reference.label} does not run here, so nothing can be compared. {error}. "
                "To rewrite without a check, use --no-verify."
            ) from error
        with closing:
            yield recording, Original(self.reference, recording, runner)

    def _warn_if_uninformative(self, calls: list[RecordedCall]) -> None:
        first = calls[0]
        varied = (Kind.SIZES, Kind.VARIED, Kind.PADDED, Kind.WORDS) if first.generated else ()
        runs = [
            call.outcome
            for call in calls
            if call is first or (call.pair is first.pair and call.kind in varied)
            if isinstance(call.outcome, dict)
        ]
        self.result.warnings += uninformative_outputs(runs, len(runs) > 1)

    def _skipped(self, what: str, error: InputError) -> None:
        self.result.warnings.append(f"{what} was not compared. {str(error).rstrip('.')}.")


def _timed(pair: SignaturePair, first: Program, second: Program) -> list[Sizes]:
    return [*timed_shapes(second, pair.candidate), *timed_shapes(first, pair.reference)]


def _computes_the_same(program: Program, first: Signature, second: Signature) -> bool:
    """Keras exports one function under two names, each with a wrapper of its own."""

    def work(signature: Signature) -> set[object]:
        nodes = nodes_run(program, signature)
        return {n for n in nodes if n.inputs and not n.op.endswith(_WRAPPING)}

    return takes_same_inputs(first, second) and work(first) == work(second)


def verify_rewrite(
    reference: Subject,
    candidate: Subject,
    reports: Sequence[PassReport],
    request: Request,
    tolerance: float | None,
    caveats: Sequence[Caveat] = (),
) -> Verification:
    """Compares the outputs and each rewritten region. Raises VerificationError.

    `caveats` are those beside the passes' own.
    """
    terms = Terms.after(reports, tolerance, caveats)
    with borrowed() as hosts:
        result = verify_subjects(reference, candidate, request, terms)
        request.progress("Comparing the rewritten regions")
        result.regions, result.unchecked_sites = check_regions(reports, tolerance, hosts)
    if not result.ok:
        raise VerificationError(result, reports)
    return result
