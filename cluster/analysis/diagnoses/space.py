"""Diagnoses of the space, from all the trials."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cluster.analysis import ranges
from cluster.analysis.diagnoses.diagnosis import Diagnosis, TooLittleError, require
from cluster.analysis.evidence import Axis, Evidence
from cluster.analysis.significance import correlation, effect_bounds, enrichment
from cluster.analysis.wording import shown
from cluster.config.space.domains import Choice, identity
from cluster.search.ranks import ranks
from cluster.store.records import Trial

_SIGNIFICANCE = 0.05  # the chance of a false finding in one check, over all parameters
_NEGLIGIBLE = 0.02  # as a share of the variance of the trials' ranks


# A value of one parameter, and whether the trial that had it diverged.
_Points = list[tuple[Any, bool]]


@dataclass(frozen=True)
class _Region:
    """A part of one axis in which most trials diverged."""

    axis: Axis
    description: str  # such as "0.1 or more"
    inside: _Points
    outside: _Points
    p_value: float


def _blew_up(evidence: Evidence, trial: Trial) -> bool:
    """Whether a trial diverged. Cross-entropy seldom overflows, so a very high loss counts too."""
    if trial.status == "diverged":
        return True
    shape = evidence.run.shape
    if not (shape and evidence.task.is_keras_model and trial.has_score):
        return False
    losses = (epoch.metrics.get("loss") or 0 for epoch in trial.epochs)
    return max(losses) > 5 * math.log(len(shape.class_names)) and trial is not evidence.scored[0]


def divergence(evidence: Evidence) -> Iterator[Diagnosis]:
    outcomes = [(t, _blew_up(evidence, t)) for t in evidence.trials if t.epochs]
    count = sum(bad for _, bad in outcomes)
    if count == 0:
        return
    regions = [region for axis in evidence.axes for region in _regions(axis, outcomes)]
    region = min(regions, key=lambda region: region.p_value, default=None)
    if region is None or region.p_value > _SIGNIFICANCE / len(evidence.axes) / 2:
        raise TooLittleError(f"{count} of {len(outcomes)} diverged, but in no one region")
    axis, inside, outside = region.axis, region.inside, region.outside
    good = [value for value, bad in outside if not bad]
    narrower = ranges.without(axis, [value for value, _ in inside], good)
    yield Diagnosis(
        "divergence",
        f"Trials diverge where {axis.name} is {region.description}",
        f"{sum(bad for _, bad in inside)} of {len(inside)} diverged there, and "
        f"{len(outside) - len(good)} of {len(outside)} elsewhere.",
        f"Keep {axis.name} to {narrower or 'the other values'}, or add warm-up or clipping.",
        {axis.name: narrower} if narrower else {},
    )


def _regions(axis: Axis, outcomes: list[tuple[Trial, bool]]) -> Iterator[_Region]:
    """The ends of a numeric axis, or the choices of any other, in which most trials diverged."""
    points = [(trial.params[axis.name], bad) for trial, bad in outcomes if axis.covers(trial)]
    splits: list[tuple[str, list[Any]]] = []
    if axis.is_numeric:
        for word, downwards in (("or more", True), ("or less", False)):
            ordered = sorted(points, reverse=downwards)
            # Cut between two distinct values, where diverged trials most outnumber the others.
            excess = np.cumsum([1 if bad else -1 for _, bad in ordered])
            ends = [n for n in range(len(ordered) - 1) if ordered[n][0] != ordered[n + 1][0]]
            if ends:
                end = max(ends, key=lambda n: excess[n])
                splits.append((f"{ordered[end][0]:.3g} {word}", [v for v, _ in ordered[: end + 1]]))
    else:
        splits = [
            (str(Choice(values=[value])), [value]) for value in axis.domain.representative_values()
        ]
    for where, values in splits:
        keys = set(map(identity, values))
        inside = [point for point in points if identity(point[0]) in keys]
        outside = [point for point in points if identity(point[0]) not in keys]
        bad_inside = sum(bad for _, bad in inside)
        bad_outside = sum(bad for _, bad in outside)
        if bad_inside >= max(2, 0.6 * len(inside)) and bad_outside < len(outside):
            p_value = enrichment(bad_inside, len(inside), bad_inside + bad_outside, len(points))
            yield _Region(axis, where, inside, outside, p_value)


def edges(evidence: Evidence) -> Iterator[Diagnosis]:
    """The ranges whose best trials lie at one end, with scores that rise towards that end."""
    axes = [a for a in evidence.axes if a.is_numeric and (a.domain.size or math.inf) >= 3]
    if axes:
        require(len(evidence.scored), 8, "trials with a score")
    for axis in axes:
        scored = [trial for trial in evidence.scored if axis.covers(trial)]
        if len(scored) < 8 or scored[0] is not evidence.scored[0]:
            continue
        places = [axis.place(trial.params[axis.name]) for trial in scored]
        upwards = places[0] > 0.5
        count = min(10, max(3, len(scored) // 8))  # how many trials count as leaders
        # Each trial's place, with 1 at the end that the best trial is nearer to.
        outwards = [place if upwards else 1 - place for place in places]
        if count == 3 and outwards[0] >= 0.6:  # so few trials may leave the very edge untried
            outwards = np.maximum(outwards, ranks(outwards) / len(outwards)).tolist()
        at_edge = outwards[0] >= 0.85
        if not at_edge or statistics.median(outwards[:count]) < (0.7 if count == 3 else 0.8):
            continue
        rise = _rise(evidence, axis, upwards, _SIGNIFICANCE / 2 / len(axes))
        if rise and (wider := ranges.extended(axis, upwards)):
            wider = evidence.early_ranks.spare(axis.name, wider)
            leaders = ", ".join(f"{trial.params[axis.name]:.3g}" for trial in scored[:3])
            side = "top" if upwards else "bottom"
            yield Diagnosis(
                "edge",
                f"The leaders are at the {side} of the range of {axis.name}",
                f"The best three have {leaders}, from {axis.domain}. {rise}",
                f"Search {axis.name} over {wider}.",
                {axis.name: wider},
            )


def _rise(evidence: Evidence, axis: Axis, upwards: bool, significance: float) -> str | None:
    """How the scores are seen to rise towards one end, since a sampler may crowd any corner."""
    needed = statistics.NormalDist().inv_cdf(1 - significance)

    def trend(epoch: int) -> tuple[float, bool]:
        gains = [(trial, gain) for trial, gain in evidence.gains_at(epoch) if axis.covers(trial)]
        rho, error = correlation([(axis.place(t.params[axis.name]), gain) for t, gain in gains])
        rho = rho if upwards else -rho
        return rho, math.atanh(rho) > needed * error

    def sentence(epoch: int, rho: float) -> str:
        return f"At epoch {epoch}, scores improve that way (rank correlation {rho:.2f})."

    early, last = evidence.common_epoch, evidence.run.config.search.max_epochs
    rho, is_rising = trend(early)
    if not evidence.early_ranks.doubt:
        return sentence(early, rho) if is_rising else None
    final_rho, is_rising_at_end = trend(last)
    if is_rising_at_end:
        return sentence(last, final_rho)
    # Where too few finished to tell, early scores may still widen a range, though not cut it.
    if is_rising and len(evidence.early_ranks.finished) < 8 and final_rho >= 0:
        return f"{sentence(early, rho)} Those trials may only start faster."
    return None


def idle(evidence: Evidence) -> Iterator[Diagnosis]:
    """The parameters that are shown to make no difference to the score."""
    if len(evidence.axes) < 2:
        return
    least = max(30, 8 * len(evidence.axes))
    require(len(evidence.scored), least, "trials with a score")
    # A regulariser shows only late, and among late trials a decisive parameter hardly varies.
    epochs = sorted({evidence.common_epoch, evidence.epoch_reached_by(least)})
    found = [_negligible_at(evidence, epoch, least) for epoch in epochs]
    search, early_ranks = evidence.run.config.search, evidence.early_ranks
    is_late = epochs[-1] >= (search.max_epochs if early_ranks.doubt else search.max_epochs / 2)
    _, winner = evidence.winner
    observed = (
        f"Up to epoch {epochs[-1]}, it accounts for under {_NEGLIGIBLE:.0%} of the variance "
        "in the trials' ranks."
    )
    for axis in evidence.axes:
        if not all(axis in negligible for negligible in found):
            continue
        headline = f"{axis.name} made no difference"
        value = winner.params.get(axis.name, axis.domain.middle())
        fixed = Choice(values=[value], when=axis.domain.when)
        if is_late and early_ranks.may_cut(axis, fixed):
            step = f"Fix it at {shown(value)}, or widen its range."
            yield Diagnosis("no_difference", headline, observed, step, {axis.name: fixed})
        else:
            step = "To see whether it matters in the end, set search.scheduler to none."
            yield Diagnosis("no_difference", f"{headline} by epoch {epochs[-1]}", observed, step)


def _negligible_at(evidence: Evidence, epoch: int, least: int) -> list[Axis]:
    """The axes whose effect on the ranks has a negligible upper bound. Noise alone gives none."""
    rows = evidence.gains_at(epoch)
    groups = [_columns(axis, [trial for trial, _ in rows]) for axis in evidence.axes]
    standing = ranks([gain for _, gain in rows])
    shares = effect_bounds(groups, standing)
    if all(low <= 0 and high > _NEGLIGIBLE for low, high in shares):
        raise TooLittleError("the scores are too noisy to tell the parameters apart")
    # Where a bad rate sinks most trials, the other parameters show only among the best.
    best = np.argsort(standing)[-max(least, len(rows) // 4) :]
    among_best = effect_bounds([group[best] for group in groups], standing[best])
    each = zip(evidence.axes, shares, among_best, groups, strict=True)
    # A parameter that few trials have explains little of the whole, however much it matters.
    return [
        axis
        for axis, (low, high), (low_at_top, _), group in each
        if max(low, low_at_top) <= 0 and high < _NEGLIGIBLE * group.sum(axis=1).mean()
    ]


def _columns(axis: Axis, trials: list[Trial]) -> NDArray[np.float64]:
    """Regression features: piecewise-linear for a numeric axis, and one-hot for any other."""
    absent = -9  # so far outside 0 to 1 that a trial without the parameter gets a row of zeros
    places = [axis.place(t.params[axis.name]) if axis.covers(t) else absent for t in trials]
    count = min(5, axis.domain.size or 5) if axis.is_numeric else axis.domain.size or 2
    distances = np.abs(np.array(places)[:, None] * (count - 1) - np.arange(count))
    return np.asarray(np.maximum(0, 1 - distances))
