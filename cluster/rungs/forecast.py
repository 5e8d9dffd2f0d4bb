"""Resumes whichever waiting trial's curve promises most, and stops those that cannot catch up.

Halving compares scores at one epoch, so a trial that has stalled beats one that is still rising,
and a clear leader waits until enough others have reached its rung. This has neither fault.
"""

import math
from bisect import insort
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

from cluster.config.schema import Search
from cluster.rungs.rules import Rules, Verdict, ladder, next_stop

MOST_WAITING = 8  # each holds a checkpoint
_KEPT_PACE = 0.25  # curves flatten, so only this share of a trial's pace is expected to last
_DOUBT = 0.5  # its benefit at the first rung, as a share of the best start's lead over the median
_EARNED = 0.25  # for each doubling of epochs, the resumed epochs that a new trial's epoch earns


class Forecast(Rules):
    has_runners_up = True

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._search, self._first = search, search.min_epochs
        self._curves: dict[int, list[float]] = {}  # each trial's best gain up to each epoch
        self._leader: list[float] = []
        self._openings: list[float] = []  # the gains at the first rung, in order
        self._granted: dict[int, int] = {}  # the epoch up to which each has been let train
        self._credit = 0.0  # in epochs
        self._earning = _EARNED * math.log2(search.max_epochs / self._first) * self._first

    def report(self, trial: int, rung: int, gain: float) -> list[Verdict]:
        return []

    def observe(self, trial: int, gains: Sequence[float]) -> None:
        before = self._curves.pop(trial, None)
        if gains:
            self._curves[trial] = curve = list(accumulate(gains, max))
            if before is self._leader or curve[-1:] > self._leader[-1:]:
                self._leader = curve
        elif before is self._leader:
            self._leader = max(self._curves.values(), key=lambda curve: curve[-1], default=[])
        if len(gains) < self._first:
            return
        if trial not in self._granted:
            insort(self._openings, curve[self._first - 1])
            self._granted[trial] = self._first
            self._credit += self._earning
        self._grant(trial, len(gains) - 1)

    def review(self, waiting: Mapping[int, int], more_to_come: bool) -> list[Verdict]:
        hopeful = [trial for trial in waiting if self._may_lead(self._curves[trial])]
        hopeful.sort(key=lambda trial: self._promise(self._curves[trial]), reverse=True)
        # With no credit to come, the leader would wait to the end for nothing.
        due = [t for t in hopeful if not more_to_come and self._curves[t] is self._leader]
        chosen = (due or (hopeful if self._credit > 0 else []))[:1]
        for trial in chosen:
            self._grant(trial, len(self._curves[trial]))
        # The leader keeps its place, since its promise is low once it has slowed.
        hopeful.sort(key=lambda trial: self._curves[trial] is not self._leader)
        kept = [trial for trial in hopeful if trial not in chosen][:MOST_WAITING]
        return [Verdict(t, rung, t in chosen) for t, rung in waiting.items() if t not in kept]

    def survivors(self, trials: int) -> list[float]:
        """The earned epochs, if they are spread evenly over the rungs."""
        stints = pairwise([*ladder(self._search), self._search.max_epochs])
        counts = (trials * self._earning / self.rungs / (stop - start) for start, stop in stints)
        return list(accumulate((max(1, min(trials, count)) for count in counts), min))

    def _grant(self, trial: int, done: int) -> None:
        stop = max(self._granted[trial], next_stop(self._search, done))
        self._credit -= stop - self._granted[trial]
        self._granted[trial] = stop

    @property
    def _typical(self) -> float:
        return self._openings[len(self._openings) // 2]

    def _to_gain(self, curve: list[float], floor: float = -math.inf) -> float:
        """By the last epoch, if each doubling of epochs brings what the latest one did."""
        halfway = max(floor, curve[max(0, len(curve) // 2 - 1)])
        return max(0, curve[-1] - halfway) * math.log2(self._search.max_epochs / len(curve))

    def _may_lead(self, curve: list[float]) -> bool:
        """One epoch shows no pace, so it rules out nothing."""
        keeps_up = curve[-1] >= self._leader[: len(curve)][-1]
        return len(curve) < 2 or keeps_up or curve[-1] + self._to_gain(curve) >= self._leader[-1]

    def _promise(self, curve: list[float]) -> float:
        doubt = _DOUBT * (self._openings[-1] - self._typical) * (self._first / len(curve)) ** 2
        # Recovering from a worse start than most is no sign of ending well.
        return curve[-1] + _KEPT_PACE * self._to_gain(curve, self._typical) + doubt
