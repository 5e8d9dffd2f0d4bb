"""Runs every check on a study."""

from dataclasses import dataclass

from cluster.analysis.diagnoses import fit, space, stalled, trust
from cluster.analysis.diagnoses.diagnosis import Diagnosis, TooLittleError
from cluster.analysis.evidence import Evidence

# Where two would change the same key, `suggest` follows the earlier one.
_CHECKS = {
    "divergence": space.divergence,
    "the ranges' edges": space.edges,
    "overfitting and underfitting": fit.capacity,
    "the length of training": fit.timing,
    "dead units": fit.dead_units,
    "the early rungs": trust.rungs,
    "the winner's lead": trust.lead,
    "parameters that make no difference": space.idle,
}


@dataclass(frozen=True)
class Diagnoses:
    found: list[Diagnosis]
    unjudged: dict[str, str]  # what could not be judged, and why


def diagnose(evidence: Evidence) -> Diagnoses:
    if not evidence.scored:
        return Diagnoses([], {"anything": "no trial has a score yet"})
    stall = stalled.no_learning(evidence)
    found = [stall] if stall else []
    unjudged = {"the ranking": "the scores are close to chance"} if stall else {}
    for subject, check in _CHECKS.items():
        # If nothing has learned, only the checks that may find the cause are worth running.
        if stall and check not in (space.divergence, fit.dead_units):
            continue
        try:
            found += check(evidence)
        except TooLittleError as error:
            unjudged[subject] = str(error)
    return Diagnoses(found, unjudged)
