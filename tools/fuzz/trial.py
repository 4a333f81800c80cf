"""One seed: a model, a sequence of passes, and a verdict."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from graphopt.pipelines.catalogue import find_pass
from tools.fuzz import views
from tools.fuzz.calls import MISSING
from tools.fuzz.focus import TENSORFLOW, Focus
from tools.fuzz.judge import FAILS, Rules, flaws, reject_alike, well_defined
from tools.fuzz.models import Case, write_model
from tools.fuzz.processes import InProcess, StageError
from tools.fuzz.rewriting import Rewritten, export_checked, rewrite
from tools.fuzz.sequences import built_in_passes, draw_passes
from tools.fuzz.views import Answers, View

_VERIFIED_SHARE = 0.01
_GRADIENT_SHARE = 0.5
_SHAKEN_RUNS = 4
_CONVERTED = {"onnx": views.in_onnx, "tflite": views.in_tflite}


@dataclass
class Trial:
    seed: int
    verdict: str = "ok"
    """`ok`, `mismatch` or `crash`; `refused` when graphopt rejects the model with a message;
    `invalid` when TensorFlow does not run the original."""
    detail: str = ""
    model: str = ""
    passes: list[str] = field(default_factory=list)
    applied: list[str] = field(default_factory=list)
    compared: set[str] = field(default_factory=set)

    @property
    def failed(self) -> bool:
        return self.verdict in ("mismatch", "crash")


def run_trial(seed: int, folder: Path, focus: Focus, processes: InProcess) -> Trial:
    """Leaves `original` and `result` in the folder. A seed's model is the same for any passes."""
    run = _Run(seed, folder, focus, processes)
    try:
        run.carry_out()
    except StageError as error:
        run.trial.verdict = "crash" if run.is_valid else "invalid"
        run.trial.detail = f"{run.stage}: {error}"
    return run.trial


class _Run:
    def __init__(self, seed: int, folder: Path, focus: Focus, processes: InProcess) -> None:
        self.trial = Trial(seed)
        self.is_valid = False
        self.stage = "the original"
        self._folder, self._focus, self._call = folder, focus, processes.call
        self._settings = processes.settings(seed)
        self._random = np.random.default_rng([seed, 1])

    def carry_out(self) -> None:
        trial, home = self.trial, self._settings[0]
        case = self._call(home, write_model, trial.seed, self._focus, self._folder / "original")
        passes = [find_pass(name) for name in self._focus.passes] or built_in_passes()
        specs = draw_passes(self._random, passes, case.aims)
        trial.model = f"{case.kind} of {', '.join(case.steps)} for {case.target}"
        trial.passes = [str(spec) for spec in specs]
        if any(find_pass(spec.name).changes_signature for spec in specs):
            shape = case.calls[0].feeds["x"].shape
            case = _with_calls(case, [c.name for c in case.calls if c.feeds["x"].shape == shape])
        case, expected = self._originals(case)
        self.is_valid, self.stage = True, "graphopt"
        result = self._call(home, rewrite, case, specs, self._random.random() < _VERIFIED_SHARE)
        trial.verdict, trial.detail, trial.applied = result.verdict, result.detail, result.applied
        if trial.verdict == "ok" and (flaw := next(self._flaws(case, result, expected), None)):
            trial.verdict, trial.detail = "mismatch", f"{self.stage}, {flaw}"

    def _originals(self, case: Case) -> tuple[Case, list[Answers]]:
        """Without the calls that have no one right answer."""
        found = [self._call(s, views.in_session, case, case.path) for s in self._settings]
        kept = well_defined(found[0], found[-1])
        example = case.calls[0].name
        if example not in kept or isinstance(found[0][example], str):
            raise StageError(next((a[example] for a in found if isinstance(a[example], str)), ""))
        if case.target != TENSORFLOW:
            # Other runtimes promise nothing about NaN, nor about sizes that leave no answer.
            kept = [c for c in kept if c != MISSING and _has_content(found[0][c])]
        if case.has_state and len(kept) < len(case.calls):
            return self._originals(_with_calls(case, kept))
        return _with_calls(case, kept), [{call: a[call] for call in kept} for a in found]

    def _flaws(self, case: Case, result: Rewritten, expected: list[Answers]) -> Iterator[str]:
        home = self._settings[0]
        rules = Rules(result.is_exact, has_state=case.has_state)
        if case.target != TENSORFLOW:
            yield from self._converted_flaws(case, result, expected[0], rules)
            return
        with_onednn = dataclasses.replace(
            rules, must_reject=reject_alike(expected[0], expected[-1])
        )
        for setting, want in zip(self._settings, expected, strict=True):
            if result.applied or setting == home:
                fitting = with_onednn if setting else rules
                yield from self._compare(case, result, setting, views.in_session, want, fitting)
        rules = with_onednn if home else rules
        if case.kind == "tf2" and (want := self._if_possible(views.in_tf2, case)):
            yield from self._compare(case, result, home, views.in_tf2, want, rules)
        is_drawn = self._focus.gradients or self._random.random() < _GRADIENT_SHARE
        is_due = is_drawn and result.applied and result.trains and result.is_exact
        if is_due and (want := self._if_possible(views.gradients, case)):
            rules = Rules(absent_is_zero=True)
            yield from self._compare(case, result, home, views.gradients, want, rules)

    def _converted_flaws(
        self, case: Case, result: Rewritten, want: Answers, rules: Rules
    ) -> list[str]:
        """A file that does not run is the runtime's limit, if `export` mends or withholds it."""
        home, view = self._settings[0], _CONVERTED[case.target]
        try:
            found = list(self._compare(case, result, home, view, want, rules))
        except StageError as error:
            found = [f"{FAILS}: {error}"]
        if not found or not all(FAILS in flaw for flaw in found):
            return found
        checked, taken = self._call(home, export_checked, case)
        self.trial.verdict, self.trial.detail = checked.verdict, checked.detail
        if not taken:
            return []
        want = {call: want[call] for call in taken}
        return list(self._compare(_with_calls(case, taken), checked, home, view, want, rules))

    def _if_possible(self, view: View, case: Case) -> Answers | None:
        try:
            return self._call(self._settings[0], view, case, case.path)
        except StageError:
            return None

    def _compare(
        self,
        case: Case,
        result: Rewritten,
        setting: bool | None,
        view: View,
        want: Answers,
        rules: Rules,
    ) -> Iterator[str]:
        def shaken() -> list[Answers]:
            path = self._folder / "shaken"
            if not path.exists():
                self._call(setting, write_model, self.trial.seed, self._focus, path, True)
            original = views.in_session if view in _CONVERTED.values() else view
            return [self._call(setting, original, case, path) for _ in range(_SHAKEN_RUNS)]

        self.trial.compared.add(view.__name__)
        self.stage = view.__name__ + {True: ", oneDNN on", False: ", oneDNN off"}.get(setting, "")
        return flaws(want, self._call(setting, view, case, result.path), rules, shaken)


def _has_content(answer: dict[str, np.ndarray] | str) -> bool:
    return not isinstance(answer, str) and all(array.size for array in answer.values())


def _with_calls(case: Case, names: list[str]) -> Case:
    return dataclasses.replace(case, calls=[call for call in case.calls if call.name in names])
