"""Writes the dispatcher's changes to the store, without holding up the next decision."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from cluster.search.changes import UpdateTrial
from cluster.store import checkpoints
from cluster.store.attempts import Attempt
from cluster.store.background import Background
from cluster.store.directory import Store
from cluster.store.heads import Head, attempt_name, count_of
from cluster.store.records import Run, Trial

_THREADS = 32


class TrialWriter:
    """A change that a kill loses is only decided again. Attempts' names, not times, order them."""

    def __init__(self, store: Store, run: Run, stored: Iterable[Trial]) -> None:
        self._store, self._run = store, run
        self._background = Background(store.files, _THREADS)
        self._heads: dict[int, Head] = {}  # of trials whose files nobody else is writing
        self._handed: dict[int, int] = {}  # the count of the attempt that a worker was given
        self._leaders = checkpoints.leaders(stored, run.config)

    def add(self, trial: Trial) -> None:
        self._heads[trial.number] = head = Head.of(trial, attempt_name(self._run.number, 0))
        self._background.run(trial.number, partial(self._store.write_head, head))

    def hand_over(self, number: int) -> Head | None:
        """For the trial's next worker. If it is None, that must read the store."""
        if head := self._heads.pop(number, None):
            self._handed[number] = count_of(head.attempt) + 1
        if head is None or head.earlier_file:
            self._background.wait(number)
        return head

    def take_back(self, head: Head) -> None:
        """A worker has committed this, and writes no more until it is answered."""
        self._heads[head.number] = head

    def doubt(self, number: int) -> None:
        """Its worker may have written more than it has reported."""
        self._heads.pop(number, None)
        self._background.wait(number)

    def update(self, change: UpdateTrial) -> Trial:
        """Returns what is written. A lost worker may have got further than the change knows."""
        number, handed = change.before.number, self._handed.get(change.before.number, 0)
        if head := self._heads.get(number):
            attempt = Attempt(self._store, self._run.number, head, change.before, handed)
            before = attempt.trial
            self._background.run(number, attempt.prepare(change.apply(before)))
        else:
            self._background.wait(number)
            attempt = Attempt.take_over(self._store, self._run.number, number, handed)
            before = attempt.trial
            attempt.begin(change.apply)
        self._heads[number] = attempt.head
        # Only afterwards, so that no record ever needs a checkpoint that is gone.
        self._discard(before, attempt.trial)
        return attempt.trial

    def retire(self, retired: list[Trial]) -> None:
        """These have ended for good. Only the best of all such trials keep a checkpoint."""
        contenders = [*self._leaders, *retired]
        self._leaders = checkpoints.leaders(contenders, self._run.config)
        kept = {trial.number for trial in self._leaders}
        for trial in contenders:
            if trial.number not in kept and not trial.will_train:
                self._discard(trial, None)
        for trial in retired:
            self._heads.pop(trial.number, None)
            self._background.run(trial.number, partial(self.index, trial))

    def index(self, trial: Trial) -> None:
        self._store.index(self._run.number, trial)

    def amend(self, number: int, **fields: Any) -> Trial:
        """Change the stored record, and wait until that is written."""
        self.doubt(number)
        handed = self._handed.get(number, 0)
        attempt = Attempt.take_over(self._store, self._run.number, number, handed)
        attempt.begin(lambda trial: trial.but(**fields))
        return attempt.trial

    def flush(self) -> None:
        self._background.wait_for_all()

    def _discard(self, before: Trial, after: Trial | None) -> None:
        job = partial(checkpoints.discard, self._store, before, after, self._run.ranking)
        self._background.run(before.number, job)
