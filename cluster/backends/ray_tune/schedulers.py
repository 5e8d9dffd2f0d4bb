"""Ray's own ASHA and Hyperband, asked for their decisions one rung at a time.

They are not attached to Tune, but called with small objects in place of its trials and controller.
Attached, they could not be told what an earlier run saw, and Hyperband would move a retried trial
to another bracket and wait for ever on a trial that diverged. Their time is `reduction**rung`,
because Ray's Hyperband has no minimum and stops short of a maximum that is no such power.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler, HyperBandScheduler, TrialScheduler

from cluster.config.schema import Search
from cluster.search.schedulers.halving import Hyperband
from cluster.search.schedulers.scheduler import Decision, Scheduler
from cluster.search.schedulers.table import SCHEDULERS

_KEYS: dict[str, Any] = {"time_attr": "time", "metric": "gain", "mode": "max"}
_DROPPED = -1  # the rung of a trial that has ended by itself


@dataclass(eq=False)
class _TrialStub:
    """All that the schedulers read of a Tune trial."""

    trial_id: int
    status: str = Trial.RUNNING
    is_saving: bool = False
    rung: int = 0


def max_t_of(scheduler: Scheduler) -> Any:
    """The time at which a trial completes. A little is added, or Ray takes 243 * 3**-5 for 0."""
    return float(scheduler.reduction**scheduler.rungs) + 1e-6


class RayAsha(Scheduler):
    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._asha: Any = ASHAScheduler(
            max_t=max_t_of(self), grace_period=1, reduction_factor=self.reduction, **_KEYS
        )

    def admit(self, cohort: int, trials: Sequence[int]) -> None:
        for trial in trials:
            self._asha.on_trial_add(None, _TrialStub(trial))

    def report(self, trial: int, rung: int, gain: float) -> list[Decision]:
        result = {"time": self.reduction**rung, "gain": gain}
        action = self._asha.on_trial_result(None, _TrialStub(trial), result)
        return [Decision(trial, rung, action == TrialScheduler.CONTINUE)]


class _Bracket:
    """One bracket in a `HyperBandScheduler` of its own, which takes this for Tune's controller."""

    def __init__(self, scheduler: Any, earlier_trials: int, trials: Sequence[int]) -> None:
        self._scheduler = scheduler
        self._stubs = {trial: _TrialStub(trial) for trial in trials}
        self._decisions: list[Decision] = []
        # Ray fills its brackets in order, so the earlier ones get trials that never report.
        for _ in range(earlier_trials):
            scheduler.on_trial_add(self, _TrialStub(-1, Trial.TERMINATED))
        for stub in self._stubs.values():
            scheduler.on_trial_add(self, stub)

    def report(self, trial: int, rung: int, time: float, gain: float) -> list[Decision]:
        stub = self._stubs.get(trial)
        if stub is None:
            return []
        stub.status, stub.rung = Trial.PAUSED, rung
        self._decisions = []
        action = self._scheduler.on_trial_result(self, stub, {"time": time, "gain": gain})
        if action == TrialScheduler.CONTINUE:
            self._resume(stub)
        while paused := self._scheduler.choose_trial_to_run(self):
            self._resume(paused)
        return [decision for decision in self._decisions if decision.rung != _DROPPED]

    def stop_trial(self, stub: _TrialStub) -> None:
        """Ray's scheduler calls this on its controller."""
        stub.status = Trial.TERMINATED
        del self._stubs[stub.trial_id]
        self._scheduler.on_trial_remove(self, stub)
        self._decisions.append(Decision(stub.trial_id, stub.rung, False))

    def _resume(self, stub: _TrialStub) -> None:
        stub.status = Trial.RUNNING
        self._decisions.append(Decision(stub.trial_id, stub.rung, True))


class RayHyperband(Scheduler):
    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._layout = Hyperband(search)
        self._brackets: dict[int, _Bracket] = {}

    def cohort_size(self, cohort: int) -> int:
        return self._layout.cohort_size(cohort)

    def admit(self, cohort: int, trials: Sequence[int]) -> None:
        scheduler = HyperBandScheduler(
            max_t=max_t_of(self), reduction_factor=self.reduction, **_KEYS
        )
        earlier = sum(map(self.cohort_size, range(self._layout.halvings(cohort))))
        self._brackets |= dict.fromkeys(trials, _Bracket(scheduler, earlier, trials))

    def report(self, trial: int, rung: int, gain: float) -> list[Decision]:
        return self._brackets[trial].report(trial, rung, self.reduction**rung, gain)

    def drop(self, trial: int) -> list[Decision]:
        # As the worst result at the end of time, which no rung then waits for.
        return self._brackets[trial].report(trial, _DROPPED, max_t_of(self), -math.inf)


RAY_SCHEDULERS = SCHEDULERS | {"asha": RayAsha, "hyperband": RayHyperband}
