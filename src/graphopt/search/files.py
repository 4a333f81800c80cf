"""Writes or converts a search's candidates, each into a scratch folder of its own."""

import shutil
import tempfile
from pathlib import Path

from graphopt.analysis.releases import age_of
from graphopt.errors import CheckError
from graphopt.formats.model import Model, write_model
from graphopt.limits import MIB
from graphopt.measure.caveats import caveats_of, recorded_caveats
from graphopt.measure.hosts import WorkerHost
from graphopt.measure.request import Request
from graphopt.measure.subject import Subject
from graphopt.porting.conversion import Conversion
from graphopt.rewriting.results import Caveat
from graphopt.scratch import Folder
from graphopt.search.evaluator import Candidate
from graphopt.search.outcome import Goal
from graphopt.targets import Target

_CONVERTER_BYTES = 3072 * MIB


class CandidateFiles:
    def __init__(self, original: Model, request: Request, goal: Goal) -> None:
        self._original, self._request, self._goal = original, request, goal
        self.subjects: dict[Candidate[Model], Subject] = {}
        self.failures: dict[Target, list[CheckError]] = {}
        """Those that came before a target's first conversion that worked."""
        self._conversions: dict[Candidate[Model], Conversion] = {}
        self._converter: WorkerHost | None = None
        self._scratch = Folder()

    def close(self) -> None:
        if self._converter is not None:
            self._converter.close()
        self._scratch.close()

    def written(self, candidate: Candidate[Model]) -> Subject:
        if candidate not in self.subjects:
            path, model = self._path(candidate.target), candidate.draft.model
            write_model(model, path, link_side_files=True)
            self.subjects[candidate] = Subject(
                path, "the candidate", model, self._request.train, session=candidate.target.session
            )
        return self.subjects[candidate]

    def conversion(self, candidate: Candidate[Model]) -> Conversion:
        """Later ones start where the first that worked did. Only that one may decide to pin."""
        target = candidate.target
        is_demanded = all(each.name == target.name for each in self._goal.targets)
        if candidate not in self._conversions:
            self._conversions[candidate] = Conversion(
                candidate.draft.model,
                target,
                self._path(target),
                self._request,
                may_pin=is_demanded and target not in self.failures,
                keeps_sizes_free=True,
                failures=self.failures.get(target, ()),
                worker=self.converter(),
            )
        return self._conversions[candidate]

    def converter(self) -> WorkerHost:
        self._converter = self._converter or WorkerHost()
        self._converter.renew_beyond(_CONVERTER_BYTES)
        return self._converter

    def discard(self, candidate: Candidate[Model]) -> None:
        self._conversions.pop(candidate, None)
        if (subject := self.subjects.pop(candidate, None)) is not None:
            shutil.rmtree(subject.path.parent, ignore_errors=True)

    def caveats(self, candidate: Candidate[Model]) -> list[Caveat]:
        draft = candidate.draft
        if candidate not in self._conversions:
            return caveats_of(draft.model, age_of(self._original.program), draft.reports)
        converting = self._conversions[candidate].prepared.caveats
        return list(dict.fromkeys([*recorded_caveats(draft.reports), *converting]))

    def notes(self, candidate: Candidate[Model]) -> list[str]:
        return self._conversions[candidate].prepared.notes if candidate.target.converts else []

    def _path(self, target: Target) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self._scratch.path))
        return folder / f"{self._goal.file_stem}{target.suffix}"
