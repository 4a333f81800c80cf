"""The evidence that two models compute the same."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from graphopt.display import Displayed
from graphopt.errors import CheckError
from graphopt.ir.types import format_shapes
from graphopt.measure.quality.tally import Quality
from graphopt.measure.verification.compare import Difference
from graphopt.measure.verification.probes import SIZE_KINDS
from graphopt.measure.verification.regions import RegionCheck
from graphopt.rewriting.results import Caveat, PassReport
from graphopt.workers.conditions import On, device


@dataclass(frozen=True)
class Comparison:
    """One call of one signature, in one runtime."""

    signature: str
    runtime: str
    shapes: dict[str, tuple[int, ...]]
    generated: bool
    """Whether the inputs, and so their shapes, are graphopt's own."""
    outputs: list[Difference]
    probe: str = ""
    """How the inputs depart from the first call's, such as `large magnitudes`."""
    onednn: bool | None = None
    """None outside TensorFlow, and where graphopt could not choose."""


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
    rejected_shapes: list[dict[str, tuple[int, ...]]] = field(default_factory=list)
    """Of the calls that both models refuse."""
    unchecked: list[str] = field(default_factory=list)
    """What could not be tried."""
    unchecked_sites: int = 0
    """The rewritten sites that no region check stands for."""
    caveats: list[Caveat] = field(default_factory=list)
    """Of the second model, from `verify`. Other results hold their own."""
    quality: Quality | None = None
    """On the user's data, or for a quantised file without any, on one call."""
    scope: str = ""
    """If the comparisons are not of the result itself: of which step, as in `before quantising`."""
    on: On = field(default_factory=device)
    """Where TensorFlow ran."""

    def add(self, earlier: "Verification") -> None:
        """The evidence for the steps that came before, which have passed."""
        self.comparisons += earlier.comparisons
        self.regions += earlier.regions
        self.warnings = list(dict.fromkeys([*earlier.warnings, *self.warnings]))
        self.unchecked = list(dict.fromkeys([*earlier.unchecked, *self.unchecked]))
        self.unchecked_sites += earlier.unchecked_sites
        self.drift_expected |= earlier.drift_expected

    @property
    def differences(self) -> list[Difference]:
        return [output for comparison in self.comparisons for output in comparison.outputs]

    @property
    def max_error(self) -> float:
        """On the first call's inputs, and wherever the models disagree."""
        return max(
            (d.error for c in self.comparisons for d in c.outputs if not c.probe or not d.agrees),
            default=0.0,
        )

    @property
    def failures(self) -> list[str]:
        outputs: dict[str, str] = {}
        for call, found in self._wrong_outputs:
            place = describe_call(call.probe, call.shapes)
            outputs.setdefault(found.name, f"Output {found}{place}.")
        regions = [
            f"Rewritten region {check.difference} (rule: {check.site.detail})."
            for check in self.regions
            if not check.agrees
        ]
        first = self.first_difference
        located = [f"The first tensor that differs is {first}."] if first else []
        return [*self.problems, *outputs.values(), *located, *regions, *self._excess]

    @property
    def _excess(self) -> list[str]:
        if self.quality is None or self.quality.within_limit:
            return []
        limit = self.quality.max_drop
        return [
            f"The metric {self.quality}." + ("" if limit is None else f" The limit is {limit:g}.")
        ]

    @property
    def next_step(self) -> str | None:
        """What to do about the failures."""
        if self.ok:
            return None
        if self._excess:
            return (
                "`graphopt optimize --allow approximate` with the same data, metric and limit "
                "finds the layers that have to stay in float."
            )
        wrong = self._wrong_outputs
        if any(not check.agrees for check in self.regions):
            return "Leave out the pass that has this rule; `--explain` lists each pass's rules."
        if wrong and all(call.probe in SIZE_KINDS for call, _ in wrong):
            return "If one size is enough, pin it: `--pass fix-shapes` or `export`, with --shape."
        if wrong and all(found.error < float("inf") for _, found in wrong):
            return (
                "If that difference is acceptable, allow it with --tolerance. After a rewrite, "
                "apply the passes one at a time to find the one to leave out."
            )
        return "Keep the original. After a rewrite, try the passes one at a time."

    @property
    def ok(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.ok

    @property
    def _wrong_outputs(self) -> list[tuple[Comparison, Difference]]:
        return [
            (call, found)
            for call in self.comparisons
            for found in call.outputs
            if not found.agrees and not (self.drift_expected and found.error < float("inf"))
        ]


def describe_call(probe: str, shapes: dict[str, tuple[int, ...]]) -> str:
    """To follow a sentence. Empty for the user's own inputs."""
    if probe in SIZE_KINDS:
        return f" (at {format_shapes(shapes)})"
    return f" (with {probe})" if probe else ""


class VerificationError(CheckError):
    """A result failed verification, and was not written."""

    def __init__(self, verification: Verification, passes: Sequence[PassReport] = ()) -> None:
        parts = ["Verification failed.", *verification.failures[:3], verification.next_step or ""]
        super().__init__(" ".join(parts).rstrip())
        self.verification = verification
        self.passes = list(passes)
