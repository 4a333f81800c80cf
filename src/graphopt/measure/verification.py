"""The evidence that two models compute the same."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from graphopt.display import Displayed
from graphopt.errors import CheckError
from graphopt.measure.compare import Difference
from graphopt.measure.regions import RegionCheck
from graphopt.rewriting.results import PassReport


@dataclass(frozen=True)
class Comparison:
    """One call of one signature, in one runtime."""

    signature: str
    runtime: str
    shapes: dict[str, tuple[int, ...]]
    generated: bool
    """Whether the inputs, and so their shapes, are graphopt's own."""
    outputs: list[Difference]


@dataclass
class Verification(Displayed):
    comparisons: list[Comparison] = field(default_factory=list)
    regions: list[RegionCheck] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Why the second model cannot stand in for the first, other than by its values."""
    warnings: list[str] = field(default_factory=list)
    first_difference: Difference | None = None
    drift_expected: bool = False
    """Set after a pass that is not exact: outputs may move, but must keep their form."""

    @property
    def differences(self) -> list[Difference]:
        return [output for comparison in self.comparisons for output in comparison.outputs]

    @property
    def max_error(self) -> float:
        return max((difference.error for difference in self.differences), default=0.0)

    @property
    def failures(self) -> list[str]:
        outputs = {
            found.name: f"Output {found}."
            for found in sorted(self.differences, key=lambda found: found.error)
            if not found.agrees and not (self.drift_expected and found.error < float("inf"))
        }
        regions = [
            f"Rewritten region {check.difference} (rule: {check.site.detail})."
            for check in self.regions
            if not check.agrees
        ]
        first = self.first_difference
        located = [f"The first tensor that differs is {first}."] if first else []
        return [*self.problems, *outputs.values(), *located, *regions]

    @property
    def ok(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.ok


class VerificationError(CheckError):
    """A result failed verification, and was not written."""

    def __init__(self, verification: Verification, passes: Sequence[PassReport] = ()) -> None:
        super().__init__(" ".join(["Verification failed.", *verification.failures[:3]]))
        self.verification = verification
        self.passes = list(passes)
