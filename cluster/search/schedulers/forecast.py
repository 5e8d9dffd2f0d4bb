"""Promotion that also looks at where each curve is heading.

Under plain promotion a clear leader waits until enough others have reached its rung, and a trial
that has stalled goes on for as long as its rank allows. Neither happens here.
"""

import math
from bisect import insort
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from cluster.config.schema import Search
from cluster.search.schedulers.scheduler import Decision, Scheduler, rung_epochs

MOST_WAITING = 3  # at each rung, since each holds a checkpoint
_FEWEST = 8  # trials at the first rung, before a lead means anything
_DOUBT = 0.25  # its benefit at the first rung, as a share of the best start's lead over the median


class Forecast(Scheduler):
    has_runners_up = True

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._rung_epochs, self._last = rung_epochs(search), search.max_epochs
        self._curves: dict[int, list[float]] = {}  # each trial's best gain up to each epoch
        self._leader: list[float] = []
        self._all: dict[int, list[tuple[float, int]]] = defaultdict(list)  # best first
        self._waiting: dict[int, list[int]] = defaultdict(list)

    def observe(self, trial: int, gains: Sequence[float]) -> None:
        before = self._curves.pop(trial, None)
        if gains:
            self._curves[trial] = curve = list(accumulate(gains, max))
            if before is self._leader or curve[-1:] > self._leader[-1:]:
                self._leader = curve
        elif before is self._leader:
            self._leader = max(self._curves.values(), key=lambda curve: curve[-1], default=[])

    def report(self, trial: int, rung: int, gain: float) -> list[Decision]:
        epoch, everyone = self._rung_epochs[rung], self._all[rung]
        best = self._curves[trial][epoch - 1] if trial in self._curves else gain
        insort(everyone, (-best, trial))
        places = len(everyone) // self.one_in(rung)
        # One that has gone on already has a longer curve, or has lost it.
        here = [t for t in (*self._waiting[rung], trial) if len(self._curves.get(t, ())) == epoch]

        def standing(t: int) -> tuple[bool, float, int]:
            return self._is_hopeless(self._curves[t]), -self._curves[t][-1], t

        def continues(t: int) -> bool:
            has_place = places > 0 and standing(t) <= (False, *everyone[places - 1])
            return has_place or (t == trial and self._contends(self._curves[t]))

        passing = set(filter(continues, here))
        # The hopeless wait too while there is room, because the leader may yet diverge.
        self._waiting[rung] = sorted(set(here) - passing, key=standing)[:MOST_WAITING]
        return [Decision(t, rung, t in passing) for t in here if t not in self._waiting[rung]]

    def one_in(self, rung: int) -> int:
        """The first rung is twice as strict, which leaves time to try more settings."""
        return self.reduction * (1 if rung else 2)

    def _is_hopeless(self, curve: list[float]) -> bool:
        """Behind the leader's curve, and short of it even if each doubling gains as much again."""
        if len(curve) < 2 or curve[-1] >= self._leader[: len(curve)][-1]:
            return False
        pace = curve[-1] - curve[len(curve) // 2 - 1]
        return curve[-1] + pace * math.log2(self._last / len(curve)) < self._leader[-1]

    def _contends(self, curve: list[float]) -> bool:
        """It leads, or is so close that its fewer epochs may be all that it lacks."""
        if len(starts := self._all[0]) < _FEWEST or self._is_hopeless(curve):
            return False
        doubt = _DOUBT * (starts[len(starts) // 2][0] - starts[0][0])

        def promise(curve: list[float]) -> float:
            return curve[-1] + doubt * (self._rung_epochs[0] / len(curve)) ** 2

        return curve is self._leader or promise(curve) > promise(self._leader)
