"""Follows a running study through its store."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, count

from cluster.rungs import expected_survivors
from cluster.store.directory import Store
from cluster.store.records import Run, Trial, seconds_spent


@dataclass(frozen=True)
class Snapshot:
    run: Run
    trials: list[Trial]
    changed: list[Trial]  # since the last snapshot
    seconds_left: float | None


class Follower:
    """Reads again only the trials that can still change."""

    def __init__(self, store: Store, run: Run, known: dict[int, Trial]) -> None:
        self._store, self._run, self._trials = store, run, dict(known)
        survivors = expected_survivors(run.config.search, run.trials)
        to_come = list(accumulate(reversed(survivors)))[::-1]
        # For a trial that has trained this many epochs and goes on: how many more to expect.
        self._epochs_left = [total / alive for total, alive in zip(to_come, survivors, strict=True)]

    def snapshot(self) -> Snapshot:
        changed = [trial for trial in self._read() if trial != self._trials.get(trial.number)]
        self._trials |= {trial.number: trial for trial in changed}
        return Snapshot(self._run, list(self._trials.values()), changed, self._seconds_left())

    def _read(self) -> Iterator[Trial]:
        for number in count():
            known = self._trials.get(number)
            if known is None or not known.ended:
                if trial := self._store.trial(number, self._run.since):
                    yield trial
                elif known is None:
                    return

    def _seconds_left(self) -> float | None:
        trials = self._trials.values()
        seconds = [epoch.seconds for trial in trials for epoch in trial.epochs]
        if not seconds:
            return None
        unstarted = max(0, self._run.trials - len(trials))
        open_ = [self._expected_epochs(trial) for trial in trials if not trial.ended]
        # The longest trial bounds the end, however many workers there are.
        shared = (unstarted * self._epochs_left[0] + sum(open_)) / self._run.workers
        left = max([shared, *open_]) * sum(seconds) / len(seconds)
        limit = self._run.config.search.time_limit
        return min(left, max(0, limit - seconds_spent(trials))) if limit else left

    def _expected_epochs(self, trial: Trial) -> float:
        waits_for_verdict = trial.status == "paused" and trial.epochs
        chance = 1 / self._run.config.search.reduction if waits_for_verdict else 1
        return chance * self._epochs_left[len(trial.epochs)]
