"""Diagnoses of how far the ranking can be trusted."""

import math
import statistics
from collections.abc import Iterator

from cluster.analysis.diagnoses.diagnosis import Diagnosis, TooLittleError, require
from cluster.analysis.evidence import Evidence
from cluster.analysis.significance import correlation
from cluster.search.schedulers.scheduler import rung_epochs

_FEWEST_PAIRS = 8


def rungs(evidence: Evidence) -> Iterator[Diagnosis]:
    """Whether the ranking at the first rung predicts the ranking later on."""
    search, ranking = evidence.run.config.search, evidence.run.ranking
    if not (stops := rung_epochs(search)):
        return
    first, later = stops[0], [*stops[1:], search.max_epochs]
    reached = {
        epoch: [
            (trial, gain)
            for trial, gain in evidence.gains_at(epoch)
            if trial.has_score and len(trial.epochs) > first
        ]
        for epoch in later
    }
    require(len(reached[later[0]]), _FEWEST_PAIRS, "trials that go past the first rung")
    last = max(epoch for epoch in later if len(reached[epoch]) >= _FEWEST_PAIRS)
    pairs = [(ranking.gain(trial, first), gain) for trial, gain in reached[last]]
    rho, error = correlation(pairs)
    # Survivors are alike, which weakens any correlation. It matters only if they end far apart:
    # by more than noise, and by a fair part of what the first rung had to choose from.
    early = [gain for _, gain in evidence.gains_at(first) if math.isfinite(gain)]
    apart = max(2 * (evidence.noise or 0), 0.25 * statistics.stdev(early))
    if statistics.stdev(gain for _, gain in pairs) > apart and math.atanh(rho) + error < 0.4:
        start = min(search.max_epochs, first * max(4, search.reduction))
        step = f"Set search.min_epochs to {start}, or search.scheduler to forecast."
        changes = {"min_epochs": start}
        if search.scheduler == "forecast":  # it stops fewer trials by itself
            step = "Run more trials, from which forecast learns how far to trust early epochs."
            changes = {}
        yield Diagnosis(
            "poor_rungs",
            "The first rung predicts later scores poorly",
            f"Over {len(pairs)} trials, the ranks at epochs {first} and {last} have a correlation "
            f"of {rho:.2f}, so good trials may have been stopped.",
            step,
            search=changes,
        )


def lead(evidence: Evidence) -> Iterator[Diagnosis]:
    """Whether the winner leads the runner-up by more than the noise."""
    if evidence.confirmed or len(evidence.scored) < 2:
        return
    if evidence.noise is None:
        raise TooLittleError("this objective's noise is not known; set search.repeats, or confirm")
    ranking = evidence.run.ranking
    winner, second = evidence.scored[:2]
    gaps = [abs((ranking.score(winner) or 0) - (ranking.score(t) or 0)) for t in evidence.scored]
    if gaps[1] < evidence.noise:
        close = sum(gap < evidence.noise for gap in gaps)
        yield Diagnosis(
            "noisy_lead",
            "The winner's lead is smaller than the noise",
            f"Trial {winner.number} leads trial {second.number} by {gaps[1]:.2g}, and a score's "
            f"standard error is {evidence.noise:.2g}; {close} trials are that close to the top.",
            f"Run tunefleet confirm on the best {min(5, close)}, or validate on more images "
            "with data.validation or data.folds.",
        )
