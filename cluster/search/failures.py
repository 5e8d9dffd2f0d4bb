"""Tells a broken machine or program from parameter values that merely fail. Pure, with no I/O."""

import math
import re
from collections import Counter
from collections.abc import Iterable

from cluster.store.records import Trial

SHORTEST_STREAK = 6
_CHANCE = 1e-4


def _likeness(trial: Trial) -> str | None:
    is_fault = trial.status == "failed" and not trial.infeasible
    return re.sub("0x[0-9a-f]+", "", trial.reason or "") if is_fault else None


class Streak:
    """The latest trials to end, for as long as they all fail alike."""

    def __init__(self, earlier: Iterable[Trial]) -> None:
        self.trials: list[Trial] = []
        self._before = Counter(_likeness(trial) for trial in earlier if trial.ended)

    def add(self, trial: Trial) -> list[Trial]:
        """Returns the trials that are now known to belong to no streak."""
        self.trials.append(trial)
        likeness = _likeness(trial)
        cleared = [t for t in self.trials if likeness is None or _likeness(t) != likeness]
        self.trials = self.trials[len(cleared) :]
        self._before.update(map(_likeness, cleared))
        return cleared

    def is_alarming(self, oldest_open: float) -> bool:
        # Those that failed in an earlier streak prove nothing new, and must not end every run.
        fresh = [trial for trial in self.trials if not trial.suspect]
        if len(fresh) < SHORTEST_STREAK:
            return False
        if not self._before:
            # Failing is quicker than training, so wait for the trials that began first.
            return sum(trial.number < oldest_open for trial in fresh) >= SHORTEST_STREAK
        rate = (self._before[_likeness(fresh[0])] + 1) / (self._before.total() + 2)
        return len(fresh) >= math.log(_CHANCE) / math.log(rate)
