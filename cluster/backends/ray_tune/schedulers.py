"""Ray's own ASHA and Hyperband, asked for their verdicts one rung at a time.

They are shown stand-ins for trials and for Tune's controller. Attached to Tune directly, they
could not be told what an earlier run saw, and Hyperband would move a retried trial to another
bracket and wait for ever on a trial that diverged. Time is counted in rungs, as powers of the
reduction, because Ray's Hyperband has no minimum and stops short of any other maximum.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler, HyperBandScheduler, TrialScheduler

from cluster.config.schema import Search
from cluster.search.schedulers import table
from cluster.search.schedulers.halving import Hyperband
from cluster.search.schedulers.table import Decision, Scheduler

_KEYS: dict[str, Any] = {"time_attr": "time", "metric": "gain", "mode": "max"}


@dataclass(eq=False)
class _Seat:
    """All that the schedulers read of a Tune trial."""

    trial_id: int
    status: str = Trial.RUNNING
    is_saving: bool = False
    rung: int = 0


def _top(rules: Scheduler) -> Any:
    return float(rules.reduction**rules.rungs) + 1e-6  # Ray truncates 243 * 3**-5 to 0


class RayAsha(Scheduler):
    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._asha: Any = ASHAScheduler(
            max_t=_top(self), grace_period=1, reduction_factor=self.reduction, **_KEYS
        )

    def admit(self, cohort: int, trials: Sequence[int]) -> None:
        for trial in trials:
            self._asha.on_trial_add(None, _Seat(trial))

    def report(self, trial: int, rung: int, gain: float) -> list[Decision]:
        result = {"time": self.reduction**rung, "gain": gain}
        action = self._asha.on_trial_result(None, _Seat(trial), result)
        return [Decision(trial, rung, action == TrialScheduler.CONTINUE)]


class _Bracket:
    """One bracket in a scheduler of its own, for which this plays the controller."""

    def __init__(self, scheduler: Any, skipped: int, trials: Sequence[int]) -> None:
        self._scheduler = scheduler
        self._seats = {trial: _Seat(trial) for trial in trials}
        self._decisions: list[Decision] = []
        # Ray fills its brackets in order, so the earlier ones get seats that never report.
        for seat in [*(_Seat(-1, Trial.TERMINATED) for _ in range(skipped)), *self._seats.values()]:
            scheduler.on_trial_add(self, seat)

    def report(self, trial: int, rung: int, time: float, gain: float) -> list[Decision]:
        if (seat := self._seats.get(trial)) is None:
            return []
        seat.status, seat.rung, self._decisions = Trial.PAUSED, rung, []
        action = self._scheduler.on_trial_result(self, seat, {"time": time, "gain": gain})
        resumed = seat if action == TrialScheduler.CONTINUE else None
        while resumed := resumed or self._scheduler.choose_trial_to_run(self):
            resumed.status = Trial.RUNNING
            self._decisions.append(Decision(resumed.trial_id, resumed.rung, True))
            resumed = None
        return [decision for decision in self._decisions if decision.rung >= 0]

    def stop_trial(self, seat: _Seat) -> None:
        seat.status = Trial.TERMINATED
        del self._seats[seat.trial_id]
        self._scheduler.on_trial_remove(self, seat)
        self._decisions.append(Decision(seat.trial_id, seat.rung, False))


class RayHyperband(Scheduler):
    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._layout = Hyperband(search)
        self._brackets: dict[int, _Bracket] = {}

    def cohort_size(self, cohort: int) -> int:
        return self._layout.cohort_size(cohort)

    def admit(self, cohort: int, trials: Sequence[int]) -> None:
        scheduler = HyperBandScheduler(max_t=_top(self), reduction_factor=self.reduction, **_KEYS)
        skipped = sum(map(self.cohort_size, range(self._layout.halvings(cohort))))
        self._brackets |= dict.fromkeys(trials, _Bracket(scheduler, skipped, trials))

    def report(self, trial: int, rung: int, gain: float) -> list[Decision]:
        return self._brackets[trial].report(trial, rung, self.reduction**rung, gain)

    def drop(self, trial: int) -> list[Decision]:
        # As the worst result at the end of time, which no rung then waits for.
        return self._brackets[trial].report(trial, -1, _top(self), -math.inf)


def scheduler_for(search: Search) -> Scheduler:
    available = table.SCHEDULERS | {"asha": RayAsha, "hyperband": RayHyperband}
    return available[search.scheduler](search)
