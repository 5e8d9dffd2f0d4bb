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
from cluster.search.schedulers.runners_up import PromotesRunnersUp
from cluster.search.schedulers.scheduler import Decision

MOST_WAITING = 3  # at each rung, since each holds a checkpoint
_FEWEST = 8  # trials at the first rung, before a lead means anything
_BONUS = 0.25  # at the first rung, as a share of the best gain's lead over the median there


class Forecast(PromotesRunnersUp):
    """The *leader* is the trial with the best gain at any epoch so far."""

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._curves: dict[int, list[float]] = {}  # each trial's best gain up to each epoch
        self._leader: list[float] = []
        self._all: dict[int, list[tuple[float, int]]] = defaultdict(list)  # (-gain, trial)
        self._waiting: dict[int, list[int]] = defaultdict(list)

    def observe(self, trial: int, gains: Sequence[float]) -> None:
        before = self._curves.pop(trial, None)
        if gains:
            self._curves[trial] = curve = list(accumulate(gains, max))
            if before is self._leader or not self._leader or curve[-1] > self._leader[-1]:
                self._leader = curve
        elif before is self._leader:
            self._leader = max(self._curves.values(), key=lambda curve: curve[-1], default=[])

    def report(self, trial: int, rung: int, gain: float) -> list[Decision]:
        epoch, everyone = self.rung_epochs[rung], self._all[rung]
        best = self._curves[trial][epoch - 1] if trial in self._curves else gain
        insort(everyone, (-best, trial))
        places = len(everyone) // self.one_in(rung)
        # One that has gone on already has a longer curve, or has lost it.
        here = [t for t in (*self._waiting[rung], trial) if len(self._curves.get(t, ())) == epoch]

        def sort_key(number: int) -> tuple[bool, float, int]:
            return self._is_hopeless(self._curves[number]), -self._curves[number][-1], number

        def passes_by_rank(number: int) -> bool:
            curve = self._curves[number]
            if places == 0 or self._is_hopeless(curve):
                return False
            return (-curve[-1], number) <= everyone[places - 1]

        passing = set(filter(passes_by_rank, here))
        if trial in here and self._passes_by_lead(self._curves[trial]):
            passing.add(trial)
        # The hopeless wait too while there is room, because the leader may yet diverge.
        self._waiting[rung] = sorted(set(here) - passing, key=sort_key)[:MOST_WAITING]
        return [Decision(t, rung, t in passing) for t in here if t not in self._waiting[rung]]

    def one_in(self, rung: int) -> int:
        """The first rung is twice as strict, which leaves time to try more settings."""
        return self.reduction * (1 if rung else 2)

    def _is_hopeless(self, curve: list[float]) -> bool:
        """Behind the leader's curve, and short of it even if each doubling gains as much again."""
        epochs = len(curve)
        leader_then = self._leader[min(epochs, len(self._leader)) - 1]
        if epochs < 2 or curve[-1] >= leader_then:
            return False
        last_doubling = curve[-1] - curve[epochs // 2 - 1]
        doublings_left = math.log2(self.search.max_epochs / epochs)
        return curve[-1] + last_doubling * doublings_left < self._leader[-1]

    def _passes_by_lead(self, curve: list[float]) -> bool:
        """It leads, or would if each curve got `bonus * (first rung's epoch / its epochs)**2`."""
        first_rung = self._all[0]
        if len(first_rung) < _FEWEST or self._is_hopeless(curve):
            return False
        best, median = -first_rung[0][0], -first_rung[len(first_rung) // 2][0]
        bonus = _BONUS * (best - median)

        def with_bonus(curve: list[float]) -> float:
            return curve[-1] + bonus * (self.rung_epochs[0] / len(curve)) ** 2

        return curve is self._leader or with_bonus(curve) > with_bonus(self._leader)
