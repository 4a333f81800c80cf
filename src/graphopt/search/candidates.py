"""A variant of the model, written to scratch space so that a runtime can load it."""

import itertools
import shutil
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from graphopt.formats.model import write_model
from graphopt.ir import types
from graphopt.measure.caveats import caveats_of, recorded_caveats
from graphopt.measure.request import Request
from graphopt.measure.subject import Subject, subject_of
from graphopt.porting.converting import EXPORTERS, convert
from graphopt.porting.exporting import pinned_shapes
from graphopt.porting.preparing import Prepared
from graphopt.rewriting.results import Caveat, PassReport
from graphopt.search.arena import Entrant
from graphopt.search.outcome import TENSORFLOW
from graphopt.search.variants import Variant


@dataclass(eq=False)
class Candidate:
    variant: Variant
    target: str
    subject: Subject
    entrant: Entrant
    write_seconds: float = 0.0
    speed_up: float = 1.0
    """Over the original."""
    conversion: Prepared | None = None

    @property
    def reports(self) -> list[PassReport]:
        return [*self.variant.reports, *(self.conversion.passes if self.conversion else ())]

    @property
    def caveats(self) -> list[Caveat]:
        if self.conversion is None:
            return caveats_of(self.variant.model, self.reports)
        return list(dict.fromkeys([*recorded_caveats(self.reports), *self.conversion.caveats]))


class Workshop:
    """Owns the candidates' files."""

    def __init__(self, original: Subject, request: Request, loader: str, stem: str) -> None:
        """`loader` is the one that runs the original."""
        self._original, self._request, self._loader = original, request, loader
        self._stem = stem
        self._scratch = tempfile.TemporaryDirectory(prefix="graphopt-")
        self._numbers = itertools.count()
        self.pinned: dict[str, Caveat] = {}
        """The targets that work only with the shapes that are timed."""

    def pin(self, target: str, failure: Exception | str) -> bool:
        """As `export` does, as a last resort. False where it cannot help."""
        request = self._request
        inputs = self._original.signature(request.signature).inputs.values()
        is_dynamic = any(types.element_count(ref.shape) is None for ref in inputs)
        has_one_shape = (request.inputs or request.shapes) and not request.more_shapes
        if target in (TENSORFLOW, *self.pinned) or not (is_dynamic and has_one_shape):
            return False
        self.pinned[target] = pinned_shapes(failure)
        return True

    def close(self) -> None:
        self._scratch.cleanup()

    def write(self, variant: Variant, target: str, deadline: float | None) -> Candidate:
        start = time.monotonic()
        path = Path(self._scratch.name, str(next(self._numbers)), self._stem)
        path.parent.mkdir()
        conversion = None
        if target == TENSORFLOW:
            write_model(variant.model, path, link_side_files=True)
            subject = Subject(path, "the candidate", variant.model, self._request.train)
            loadable = next(t for t in subject.targets() if t.runtime == self._loader)
        else:
            path = path.with_name(path.name + EXPORTERS[target].suffix)
            timeout = None if deadline is None else max(deadline - start, 0.5)
            conversion = self._convert(variant, target, path, timeout)
            with subject_of(path, self._request) as subject:
                (loadable,) = subject.targets()
        entrant = Entrant(loadable, subject.signature(self._request.signature))
        return Candidate(
            variant, target, subject, entrant, time.monotonic() - start, conversion=conversion
        )

    def _convert(
        self, variant: Variant, target: str, path: Path, timeout: float | None
    ) -> Prepared:
        request, pinned = self._request, target in self.pinned
        if not pinned:  # The shapes say what to time, and tell the converter only the ranks.
            ranks = {name: (None,) * len(shape) for name, shape in request.shapes.items()}
            request = replace(request, shapes=ranks)
        prepared = convert(
            variant.model, target, path, request, timeout=timeout, pinned=pinned, checked=True
        )
        prepared.caveats += [self.pinned[target]] if pinned else []
        return prepared

    def discard(self, candidate: Candidate) -> None:
        candidate.conversion = None
        if candidate.subject is not self._original:
            shutil.rmtree(candidate.subject.path.parent, ignore_errors=True)
