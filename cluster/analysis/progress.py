"""Follows a running study, and estimates the time that it has left."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from cluster.search.schedulers.estimate import expected_survivors
from cluster.search.schedulers.scheduler import next_stop
from cluster.store.heads import Head
from cluster.store.records import Run, Trial, seconds_spent


@dataclass(frozen=True)
class Snapshot:
    run: Run
    trials: list[Trial]
    changed: list[Trial]  # since the last snapshot
    seconds_left: float | None


class Progress:
    def __init__(self, run: Run, known: dict[int, Trial]) -> None:
        self._run, self._trials = run, dict(known)
        self._survivors = expected_survivors(run.config.search, run.trials)

    def after(self, latest: Iterable[Trial]) -> Snapshot:
        changed = [trial for trial in latest if trial != self._trials.get(trial.number)]
        self._trials |= {trial.number: trial for trial in changed}
        return Snapshot(self._run, list(self._trials.values()), changed, self._seconds_left())

    def after_news(self, heads: Iterable[Head]) -> Snapshot:
        latest: dict[int, Trial] = {}
        for head in heads:
            known = latest.get(head.number) or self._trials.get(head.number)
            latest[head.number] = head.whole(known.epochs if known else [])
        return self.after(latest.values())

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
