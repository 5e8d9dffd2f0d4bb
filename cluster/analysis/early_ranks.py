"""Whether the trials that were stopped early may count against their settings.

Good settings may start slowly. A scheduler then stops them, and the leaders are only the best of
the fast starters. So whatever would cut a value from the space asks `EarlyRanks` first.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cluster.config.space.domains import Choice, Domain, Range, identity
from cluster.store.records import Trial

if TYPE_CHECKING:
    from cluster.analysis.evidence import Axis, Evidence

_FEWEST_FINISHED = 5
_FEWEST_SLOW = 2  # slow starters that ran long
_FEWEST_LEADS = 10  # pairs of finished trials, of which one clearly led at the first stop
_CLEAR = 4  # a clear lead, in jitters: about 3 standard errors of a difference
_MOST_LOST = 0.05  # the share of clear leads that may be lost
_MOST_COMPARED = 500  # trials, since every pair is compared
_FEWEST_NEAR, _NEAR = 3, 0.15  # finished trials, within this share of the range of a value to cut


@dataclass(frozen=True)
class EarlyRanks:
    """It goes by the curves, so it serves any scheduler of any release."""

    evidence: Evidence

    @cached_property
    def finished(self) -> list[Trial]:
        """The trials whose score is final, best first."""
        return [trial for trial in self.evidence.scored if trial.status == "completed"]

    @cached_property
    def doubt(self) -> str | None:
        """Why early ranks are not shown to hold. None if they are, or if no trial was stopped."""
        if not self._stops:
            return None
        if len(self.finished) < _FEWEST_FINISHED:
            return f"only {len(self.finished)} of {len(self.evidence.scored)} trials finished"
        return self._lost_leads() or self._untried_slow_starters()

    @property
    def trusted(self) -> list[Trial]:
        """The trials whose scores may show where to look, best first."""
        return self.evidence.scored if self._stops and not self.doubt else self.finished

    def may_cut(self, axis: Axis, domain: Domain) -> bool:
        """Whether enough is known of every value that the axis would lose to this domain."""
        if not self.doubt:
            return True
        ended = (t for t in self.evidence.trials if t.status in ("completed", "diverged"))
        values = (trial.params[axis.name] for trial in ended if axis.covers(trial))
        tried = [value for value in values if not _spans(domain, value)]
        return all(
            sum(_is_near(axis, value, other) for other in tried) >= _FEWEST_NEAR
            for value in _spread_over(axis.domain)
            if not _spans(domain, value)
        )

    def spare(self, name: str, domain: Domain) -> Domain:
        """The domain, with the parameter's present values put back unless they may be cut."""
        axis = next((axis for axis in self.evidence.axes if axis.name == name), None)
        if axis is None or self.may_cut(axis, domain):
            return domain
        return _union(axis.domain, domain)

    @cached_property
    def _stops(self) -> list[int]:
        """The epochs at which trials were stopped, or have paused."""
        search = self.evidence.run.config.search
        short = [trial for trial in self.evidence.scored if trial.status != "completed"]
        # A few that were under way when the study ended were not chosen by their scores.
        if search.scheduler == "none" and self.evidence.common_epoch == search.max_epochs:
            short = [trial for trial in short if trial.status == "stopped"]
        return sorted({len(trial.epochs) for trial in short})

    @cached_property
    def _curves(self) -> NDArray[np.float64]:
        """Each scored trial's best gain up to each stop, and then in all. NaN after it stops."""
        curves = np.full((len(self.evidence.scored), len(self._stops) + 1), np.nan)
        for curve, trial in zip(curves, self.evidence.scored, strict=True):
            best = np.maximum.accumulate(self.evidence.run.ranking.gains(trial))
            if trial.status == "completed":
                curve[:] = best[-1]
            reached = [best[stop - 1] for stop in self._stops if stop <= len(best)]
            curve[: len(reached)] = reached
        return np.where(np.isfinite(curves), curves, np.nan)

    @cached_property
    def _jitter(self) -> float:
        """The standard deviation of an epoch's score about a smooth curve."""
        steps: list[float] = []
        for trial in self.finished[:_MOST_COMPARED]:
            gains = list(filter(math.isfinite, self.evidence.run.ranking.gains(trial)))
            steps += np.diff(gains[len(gains) // 3 :], 3).tolist()
        # Third differences leave little of the curve, and their median size is 3 deviations.
        return float(np.median(np.abs(steps))) / 3 if steps else 0.0

    def _lost_leads(self) -> str | None:
        """Trials that are alike swap places by chance, so only clear leads are counted."""
        finished = self._curves[~np.isnan(self._curves[:, -1])]
        finished = finished[:: max(1, math.ceil(len(finished) / _MOST_COMPARED))]
        ends_ahead = finished[:, -1, None] > finished[:, -1]
        most_leads = 0
        for stop, early in zip(self._stops, finished.T, strict=False):
            leads = early[:, None] - early > _CLEAR * self._jitter
            count, lost = int(leads.sum()), int((leads & ~ends_ahead).sum())
            if lost > _MOST_LOST * count:
                return f"{lost} of {count} clear leads at epoch {stop} were lost by the end"
            most_leads = max(most_leads, count)
        if most_leads < _FEWEST_LEADS:
            return "the trials that finished started too much alike"
        return None

    def _untried_slow_starters(self) -> str | None:
        """The survivors started fast, so their order tells nothing of those that did not."""
        curves, scored = self._curves, self.evidence.scored
        # A trial may have no score in its first epochs.
        first = next((n for n, gains in enumerate(curves.T[:-1]) if np.isfinite(gains).any()), 0)
        early, stop = curves[:, first], self._stops[first]
        long = max(stop + 1, self.evidence.run.config.search.max_epochs // 3)
        is_slow = early < np.median(early[np.isfinite(early)])
        slow = [n for n in np.flatnonzero(is_slow) if len(scored[n].epochs) >= long]
        if len(slow) < _FEWEST_SLOW:
            return f"too few trials that were behind at epoch {stop} ran on to epoch {long}"
        # One that was stopped in the end must not have been catching up with the winner.
        gaps = curves[np.flatnonzero(~np.isnan(curves[:, -1]))[0]] - curves
        for n in slow:
            last = np.flatnonzero(~np.isnan(curves[n]))[-1]
            closed = gaps[n, first] - gaps[n, last]
            if closed > max(gaps[n, last], _CLEAR * self._jitter):
                return f"trial {scored[n].number} was behind at epoch {stop}, and was catching up"
        return None


def _spans(domain: Domain, value: Any) -> bool:
    """As `holds`, but a range's steps are not taken for gaps."""
    if isinstance(domain, Range) and isinstance(value, int | float):
        return domain.min <= value <= domain.max
    return domain.holds(value)


def _union(old: Domain, new: Domain) -> Domain:
    if isinstance(old, Choice) and isinstance(new, Choice):
        values = [*old.values, *(value for value in new.values if not old.holds(value))]
        return old.model_copy(update={"values": values})
    ends = [end for each in (old, new) for end in _ends(each)]
    bounds = {"min": min(ends), "max": max(ends)}
    ranged = new if isinstance(new, Range) else old
    return ranged.model_copy(update=bounds)


def _ends(domain: Domain) -> list[float]:
    return domain.numbers if isinstance(domain, Choice) else [domain.min, domain.max]


def _spread_over(domain: Domain) -> list[Any]:
    if isinstance(domain, Choice):
        return domain.values
    return [domain.value_at(n / 20) for n in range(21)]


def _is_near(axis: Axis, value: Any, other: Any) -> bool:
    if axis.is_numeric and axis.domain.size != 1:
        return abs(axis.place(value) - axis.place(other)) <= _NEAR
    return identity(value) == identity(other)
