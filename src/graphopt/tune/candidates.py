"""A variant of the model, written to scratch space so that a runtime can load it."""

import itertools
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from graphopt.formats.model import write_model
from graphopt.measure.request import Request
from graphopt.measure.subject import Subject, subject_of
from graphopt.porting.converting import EXPORTERS, convert
from graphopt.tune.arena import Entrant
from graphopt.tune.outcome import TENSORFLOW
from graphopt.tune.variants import Variant


@dataclass(eq=False)
class Candidate:
    variant: Variant
    target: str
    subject: Subject
    entrant: Entrant
    write_seconds: float = 0.0
    speed_up: float = 1.0
    """Over the original."""


class Workshop:
    """Owns the candidates' files."""

    def __init__(self, original: Subject, request: Request, loader: str, stem: str) -> None:
        """`loader` is the one that runs the original."""
        self._original, self._request, self._loader = original, request, loader
        self._stem = stem
        self._scratch = tempfile.TemporaryDirectory(prefix="graphopt-")
        self._numbers = itertools.count()

    def close(self) -> None:
        self._scratch.cleanup()

    def write(self, variant: Variant, target: str, deadline: float | None) -> Candidate:
        start = time.monotonic()
        path = Path(self._scratch.name, str(next(self._numbers)), self._stem)
        path.parent.mkdir()
        if target == TENSORFLOW:
            write_model(variant.model, path, link_side_files=True)
            subject = Subject(path, "the candidate", variant.model, self._request.train)
            loadable = next(t for t in subject.targets() if t.runtime == self._loader)
        else:
            path = path.with_name(path.name + EXPORTERS[target].suffix)
            timeout = None if deadline is None else max(deadline - start, 0.5)
            convert(variant.model, target, path, self._request, timeout=timeout)
            with subject_of(path, self._request) as subject:
                (loadable,) = subject.targets()
        entrant = Entrant(loadable, subject.signature(self._request.signature))
        return Candidate(variant, target, subject, entrant, time.monotonic() - start)

    def discard(self, candidate: Candidate) -> None:
        if candidate.subject is not self._original:
            shutil.rmtree(candidate.subject.path.parent, ignore_errors=True)
