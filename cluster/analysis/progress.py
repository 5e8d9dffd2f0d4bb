"""Follows a running study through its store."""

import heapq
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count

from cluster.search.schedulers.estimate import expected_survivors
from cluster.search.schedulers.scheduler import next_stop
from cluster.store.directory import Store
from cluster.store.records import Run, Trial, seconds_spent

_PAUSED_PER_SNAPSHOT = 32


@dataclass(frozen=True)
class Snapshot:
    run: Run
    trials: list[Trial]
    changed: list[Trial]  # since the last snapshot
    seconds_left: float | None


class ProgressReader:
    """Reads again only the trials that can still change."""

    def __init__(self, store: Store, run: Run, known: dict[int, Trial]) -> None:
        self._store, self._run, self._trials = store, run, dict(known)
        self._last_read: dict[int, float] = {}
        self._survivors = expected_survivors(run.config.search, run.trials)

    def snapshot(self, whole: bool = False) -> Snapshot:
        changed = [t for t in self._read(whole) if t != self._trials.get(t.number)]
        self._trials |= {trial.number: trial for trial in changed}
        return Snapshot(self._run, list(self._trials.values()), changed, self._seconds_left())

    def _read(self, whole: bool) -> Iterator[Trial]:
        if whole:
            yield from self._store.trials(self._run.since).values()
            return
        running = [n for n, trial in self._trials.items() if trial.status == "running"]
        paused = [n for n, trial in self._trials.items() if trial.status == "paused"]
        # There may be thousands of these, so they take turns.
        turn = heapq.nsmallest(
            _PAUSED_PER_SNAPSHOT, paused, key=lambda n: self._last_read.get(n, 0)
        )
        self._last_read |= dict.fromkeys(turn, time.monotonic())
        unseen = (n for n in count() if n not in self._trials)  # up to the first that is not stored
        for number in chain(running, turn, unseen):
            if (trial := self._store.trial(number, self._run.since)) is None:
                return
            yield trial

    def _seconds_left(self) -> float | None:
        trials = self._trials.values()
        seconds = [epoch.seconds for trial in trials for epoch in trial.epochs]
        if not seconds:
            return None
        search = self._run.config.search
        unstarted = max(0, self._run.trials - len(trials))
        reached = Counter(epoch for trial in trials for epoch in range(len(trial.epochs)))
        # The epochs still to train: `planned` if the rungs pass their usual shares, and `possible`
        # if they stop nothing.
        planned = sum(max(0, due - reached[epoch]) for epoch, due in enumerate(self._survivors))
        unfinished = [trial for trial in trials if not trial.ended]
        possible = sum(search.max_epochs - len(trial.epochs) for trial in unfinished)
        possible += unstarted * search.max_epochs
        # However many workers there are, a running trial needs its time to reach its next rung.
        certain = [
            next_stop(search, len(trial.epochs)) - len(trial.epochs)
            for trial in unfinished
            if trial.status == "running"
        ]
        workers = max(self._run.workers, len(certain))  # a chief does not know how many it has
        # Where fewer trials are stopped than planned, those so far are the better guide.
        as_so_far = unstarted * len(seconds) / len(trials)
        per_worker = max(min(planned, possible), sum(certain) + as_so_far) / workers
        spent = seconds_spent(trials)
        # Short epochs take less time than their checkpoints and decisions do.
        each = max(sum(seconds), spent * min(workers, len(trials))) / len(seconds)
        left = max([per_worker, *certain]) * each
        return min(left, max(0, search.time_limit - spent)) if search.time_limit else left
