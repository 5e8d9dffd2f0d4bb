"""Runs every check on a study."""

from dataclasses import dataclass, replace

from cluster.analysis.diagnoses import chance, fit, imbalance, overlap, space, stalled, trust
from cluster.analysis.diagnoses.diagnosis import Diagnosis, TooLittleError
from cluster.analysis.evidence import Evidence

# Where two would change the same key, `suggest` follows the earlier one.
_CHECKS = {
    "the objective": imbalance.plain_accuracy,
    "divergence": space.divergence,
    "the ranges' edges": space.edges,
    "overfitting and underfitting": fit.capacity,
    "the length of training": fit.timing,
    "dead units": fit.dead_units,
    "the early rungs": trust.rungs,
    "the winner's lead": trust.lead,
    "parameters that make no difference": space.idle,
}
# These compare trials, which tells nothing while the best of them is guessing.
_OF_THE_RANKING = (imbalance.plain_accuracy, space.edges, trust.rungs, trust.lead, space.idle)


@dataclass(frozen=True)
class Diagnoses:
    found: list[Diagnosis]
    unjudged: dict[str, str]  # what could not be judged, and why
    guessing: Diagnosis | None = None  # the first of `found`, if no model is better than a guess


def _of_best_trial(found: Diagnosis) -> Diagnosis:
    return replace(found, headline=found.headline.replace("winner", "best trial"))


def diagnose(evidence: Evidence) -> Diagnoses:
    if not evidence.scored:
        return Diagnoses([], {"anything": "no trial has a score yet"})
    stall = stalled.no_learning(evidence)
    guessing = chance.no_better_than_guessing(evidence)
    first = guessing or stall  # the one tells of the other too
    found = [first] if first else []
    found += overlap.between_splits(evidence)
    unjudged = {"the ranking": "the scores are close to chance"} if first else {}
    for subject, check in _CHECKS.items():
        # If nothing has learned, only the checks that may find the cause are worth running.
        if stall and check not in (space.divergence, fit.dead_units):
            continue
        if guessing and check in _OF_THE_RANKING:
            continue
        try:
            found += map(_of_best_trial, check(evidence)) if guessing else check(evidence)
        except TooLittleError as error:
            unjudged[subject] = str(error)
    return Diagnoses(found, unjudged, guessing)
