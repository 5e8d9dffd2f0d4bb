"""Tells a broken machine or program from parameter values that merely fail."""

import math
import re
from collections import Counter
from collections.abc import Iterable

from cluster.store.records import Trial

SHORTEST_STREAK = 6
_CHANCE = 1e-4


def _fault(trial: Trial) -> str | None:
    """Why the trial failed, without memory addresses. None unless the cause may be general."""
    return re.sub("0x[0-9a-f]+", "", trial.reason or "") if trial.has_faulted else None


class Streak:
    """The latest trials to end, for as long as they all fail alike."""

    def __init__(self, earlier: Iterable[Trial]) -> None:
        self.trials: list[Trial] = []
        self._before = Counter(_fault(trial) for trial in earlier if trial.ended)

    def add(self, trial: Trial) -> list[Trial]:
        """Returns the trials that are now known to belong to no streak."""
        self.trials.append(trial)
        fault = _fault(trial)
        cleared = [t for t in self.trials if fault is None or _fault(t) != fault]
        self.trials = self.trials[len(cleared) :]
        self._before.update(map(_fault, cleared))
        return cleared

    def is_alarming(self, oldest_open: float) -> bool:
        """Whether chance cannot explain it. `oldest_open` is the lowest running trial's number."""
        # Those that failed in an earlier streak prove nothing new, and must not end every run.
        fresh = [trial for trial in self.trials if not trial.suspect]
        if len(fresh) < SHORTEST_STREAK:
            return False
        if not self._before:
            # Failing is quicker than training, so wait for the trials that began first.
            return sum(trial.number < oldest_open for trial in fresh) >= SHORTEST_STREAK
        rate = (self._before[_fault(fresh[0])] + 1) / (self._before.total() + 2)
        return len(fresh) >= math.log(_CHANCE) / math.log(rate)
