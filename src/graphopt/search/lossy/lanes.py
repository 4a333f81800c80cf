"""The ways to a lossy candidate: a model, a runtime's float form of it, and a scheme."""

import math
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from graphopt.analysis import op_kinds
from graphopt.formats.model import Model
from graphopt.measure.quality.parts import FeedsOf
from graphopt.measure.request import Request
from graphopt.measure.subject import Subject
from graphopt.measure.timing.arena import Entrant
from graphopt.passes.mlp_ratio import least_ratio
from graphopt.pipelines.plans import Plan
from graphopt.porting.quantising import Quantising, Quantization, has_trained_ranges
from graphopt.rewriting.options import PassSpec
from graphopt.search.evaluator import Candidate
from graphopt.search.lossy.frontier import Minimize, Point
from graphopt.search.lossy.terms import Terms
from graphopt.search.stored import StoredEvaluator
from graphopt.targets import Target
from graphopt.targets.quantising import Scheme

_NARROWINGS = (0.75, 0.5, 0.25)


@dataclass(eq=False)
class Lane:
    evaluator: StoredEvaluator
    """Its original is the user's, or that after the `changes`."""
    target: Target
    plan: Plan
    scheme: Scheme | None
    parent: Candidate[Model] | None = None
    """The float form, once it has been made."""
    changes: tuple[PassSpec, ...] = ()
    quantising: Quantising | None = None
    errors: dict[frozenset[str], float] = field(default_factory=dict)
    """The squared error of quantising only these layers."""
    ceiling: float = math.inf
    """The most of it that a candidate may have."""

    def __str__(self) -> str:
        return ", ".join([*map(str, self.changes), self.scheme or "float"])

    def entered(
        self, kept: Sequence[str], terms: Terms, stem: str, deadline: float
    ) -> tuple[Subject, Entrant]:
        """A file with the `kept` layers in float."""
        evaluator = self.evaluator
        if self.parent is None:
            parent = evaluator.candidate(self.plan, self.target)
            evaluator.enter(parent, lambda: None)
            evaluator.entrants[parent].leave()
            self.parent = parent
        if self.scheme is None:
            return evaluator.files.subjects[self.parent], evaluator.entrants[self.parent]
        self.quantising = self.quantising or Quantising(
            evaluator.files.conversion(self.parent),
            Quantization(self.scheme),
            FeedsOf(terms.parts.calibration),
            has_trained_ranges(self.parent.draft.model.program),
            terms.scratch,
            evaluator.files.converter(),
        )
        path = Path(tempfile.mkdtemp(dir=terms.scratch), stem + self.target.suffix)
        subject = self.quantising.write(path, kept, deadline)
        return subject, evaluator.arena.entrant(subject.loaders()[0], subject.signature(None))

    def discard(self, subject: Subject, entrant: Entrant) -> None:
        entrant.leave()
        if self.scheme is not None:
            shutil.rmtree(subject.path.parent)


@dataclass(eq=False)
class Entry:
    lane: Lane
    point: Point
    subject: Subject | None
    """None for the exact result, whose search keeps its files."""
    entrant: Entrant


def schemes_for(model: Model, minimize: Minimize) -> list[Scheme]:
    """The likely winner first. Only static ranges spare a convolution its conversions."""
    convolves = any(node.op in op_kinds.ALL_CONVOLUTIONS for node in model.program.nodes)
    schemes: list[Scheme] = ["int8", "dynamic"] if convolves else ["dynamic", "int8"]
    return [*schemes, "float16"] if minimize == "size" else schemes


def narrowings(model: Model, request: Request) -> list[PassSpec]:
    """Ever narrower MLPs, if the model has any."""
    ratio = least_ratio(model.program, request.signature)
    shares = _NARROWINGS if ratio else ()
    return [PassSpec("mlp-ratio", {"ratio": f"{share * (ratio or 0):g}"}) for share in shares]
