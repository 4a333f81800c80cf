"""The one check of everything that passes have made, in TensorFlow or converted."""

from collections.abc import Sequence

from graphopt.measure.request import Request
from graphopt.measure.subject import Subject
from graphopt.measure.verification import host_pairs
from graphopt.measure.verification.regions import check_regions
from graphopt.measure.verification.results import Verification, VerificationError
from graphopt.measure.verification.verdicts import Terms
from graphopt.measure.verification.verify import verify_subjects
from graphopt.rewriting.results import Caveat, PassReport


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
    result = verify_subjects(reference, candidate, request, terms)
    request.progress("Comparing the rewritten regions")
    with host_pairs.borrowed() as workers:
        result.regions, result.unchecked_sites = check_regions(reports, tolerance, workers)
    if not result.ok:
        raise VerificationError(result, reports)
    return result
