"""Successive halving: a fixed share of the trials passes each rung."""

import math
from bisect import insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from cluster.config.schema import Search
from cluster.search.schedulers.runners_up import PromotesRunnersUp
from cluster.search.schedulers.scheduler import Decision, Scheduler

MOST_WAITING = 6  # at each rung, under promotion


class Stopping(Scheduler):
    """ASHA that never waits: a trial stops unless it beats most of those before it."""

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._gains: dict[int, list[float]] = defaultdict(list)

    def report(self, trial: int, rung: int, gain: float) -> list[Decision]:
        earlier = self._gains[rung]
        # As Ray's ASHAScheduler computes it, so that ties fall the same way.
        percentile = (1 - 1 / self.reduction) * 100
        continues = not earlier or bool(gain >= np.percentile(earlier, percentile))
        earlier.append(gain)
        return [Decision(trial, rung, continues)]

    def survivors(self, trials: int) -> list[float]:
        counts = [float(trials)]
        for _ in range(self.rungs):
            # The nth arrival passes with chance 1/r + (1 - 2/r)/n, and the first always.
            harmonic = math.log(counts[-1] + 0.5) + 0.5772
            passing = (counts[-1] + 1) / self.reduction + (1 - 2 / self.reduction) * harmonic
            counts.append(max(1, passing))
        return counts[1:]


class Promotion(PromotesRunnersUp):
    """ASHA as published (Li et al., arXiv 1810.05934): wait until among the best at the rung."""

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        # At each rung, (-gain, trial) in order, so that the best comes first.
        self._all: dict[int, list[tuple[float, int]]] = defaultdict(list)
        self._waiting: dict[int, list[tuple[float, int]]] = defaultdict(list)

    def report(self, trial: int, rung: int, gain: float) -> list[Decision]:
        everyone, waiting = self._all[rung], self._waiting[rung]
        insort(everyone, (-gain, trial))
        insort(waiting, (-gain, trial))
        places, decisions = len(everyone) // self.reduction, []
        while places and waiting and waiting[0] <= everyone[places - 1]:
            decisions.append(Decision(waiting.pop(0)[1], rung, True))
        # One so far back is hardly ever reached, and each that waits holds a checkpoint.
        if len(waiting) > MOST_WAITING:
            decisions.append(Decision(waiting.pop()[1], rung, False))
        return decisions


@dataclass
class _Bracket:
    live: list[int]
    places: int
    rung: int
    gains: dict[int, float] = field(default_factory=dict)


class Hyperband(Scheduler):
    """Brackets that start ever more trials on ever fewer epochs, and halve them in step."""

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._brackets: dict[int, _Bracket] = {}
        self._dropped: set[int] = set()

    def halvings(self, cohort: int) -> int:
        return cohort % (self.rungs + 1)

    def cohort_size(self, cohort: int) -> int:
        halvings = self.halvings(cohort)
        return math.ceil((self.rungs + 1) / (halvings + 1) * int(self.reduction**halvings))

    def admit(self, cohort: int, trials: Sequence[int]) -> None:
        first_rung = self.rungs - self.halvings(cohort)
        bracket = _Bracket(list(trials), self.cohort_size(cohort), first_rung)
        self._brackets |= dict.fromkeys(trials, bracket)

    def report(self, trial: int, rung: int, gain: float) -> list[Decision]:
        bracket = self._brackets[trial]
        if rung < bracket.rung:
            return [Decision(trial, rung, True)]
        bracket.gains[trial] = gain
        return self._halve(bracket)

    def drop(self, trial: int) -> list[Decision]:
        self._dropped.add(trial)
        return self._halve(self._brackets[trial])

    def _halve(self, bracket: _Bracket) -> list[Decision]:
        bracket.live = [trial for trial in bracket.live if trial not in self._dropped]
        if not bracket.live or any(trial not in bracket.gains for trial in bracket.live):
            return []
        bracket.places = math.ceil(bracket.places / self.reduction)
        best = set(sorted(bracket.live, key=lambda t: bracket.gains[t])[-bracket.places :])
        decisions = [Decision(trial, bracket.rung, trial in best) for trial in bracket.live]
        bracket.live = [trial for trial in bracket.live if trial in best]
        bracket.rung += 1
        bracket.gains = {}
        return decisions

    def survivors(self, trials: int) -> list[float]:
        counts, cohort = [0.0] * self.rungs, 0
        while trials > 0:
            size = self.cohort_size(cohort)
            for rung in range(self.rungs):
                halved = max(0, rung + 1 - (self.rungs - self.halvings(cohort)))
                counts[rung] += min(trials, math.ceil(size / self.reduction**halved))
            trials, cohort = trials - size, cohort + 1
        return counts
