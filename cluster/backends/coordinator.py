"""Joins the dispatcher to the store. Both backends ask this what to train."""

from collections.abc import Mapping

from cluster.backends import user_classes
from cluster.errors import TrialsFailedError
from cluster.search.changes import AbortRun, AddTrial, RetireTrials, UpdateTrial
from cluster.search.dispatcher import Dispatcher
from cluster.search.samplers.proposer import Proposer
from cluster.search.schedulers.scheduler import Scheduler
from cluster.search.schedulers.table import SCHEDULERS
from cluster.store import checkpoints
from cluster.store.clock import clock
from cluster.store.directory import Attempt, Store
from cluster.store.records import Run, Trial
from cluster.worker.tasks.table import task_of


class Coordinator:
    """Has the methods of `Dispatcher`, by trial number.

    Each reads the trial from the store, asks the dispatcher, and writes its changes before it
    answers. So no worker acts on a decision that a kill could lose.
    """

    def __init__(
        self, store: Store, run: Run, schedulers: Mapping[str, type[Scheduler]] = SCHEDULERS
    ) -> None:
        self._store, self._run = store, run
        task = task_of(run.config)
        sampler = user_classes.sampler_for(run.config, task.space(run.findings.declared))
        scheduler = user_classes.scheduler_for(run.config.search, schedulers)
        proposer = Proposer(run, sampler, task.declares_parameters)
        stored = store.trials(run.since).values()
        self._leaders = checkpoints.leaders(stored, run.config)
        self._dispatcher = Dispatcher(run, stored, proposer, scheduler, clock().read)
        self._write_changes()

    @property
    def trials(self) -> Mapping[int, Trial]:
        """Each trial, as it was last read or written."""
        return self._dispatcher.trials

    def next_trial(self) -> int | None:
        number = self._dispatcher.next_trial()
        self._write_changes()
        return number

    def is_over(self) -> bool:
        is_over = self._dispatcher.is_over()
        self._write_changes()
        return is_over

    def report(self, number: int) -> bool:
        continues = self._dispatcher.report(self._read(number))
        self._write_changes()
        return continues

    def worker_died(self, number: int) -> None:
        self._dispatcher.worker_died(self._read(number))
        self._write_changes()

    def requeue(self, number: int) -> None:
        self._dispatcher.requeue(self._read(number))
        self._write_changes()

    def _read(self, number: int) -> Trial:
        return self._store.trial(number, self._run.since) or self.trials[number]

    def _write_changes(self) -> None:
        while self._dispatcher.changes:
            match change := self._dispatcher.changes.popleft():
                case AddTrial(trial):
                    self._store.add_trial(self._run.number, trial)
                case UpdateTrial():
                    self._update(change)
                case RetireTrials(numbers):
                    self._keep_best_checkpoints([self.trials[number] for number in numbers])
                case AbortRun(numbers, message):
                    for number in numbers:
                        attempt = Attempt(self._store, self._run.number, number)
                        attempt.begin(lambda trial: trial.but(suspect=True))
                    raise TrialsFailedError(message)

    def _update(self, change: UpdateTrial) -> None:
        attempt = Attempt(self._store, self._run.number, change.before.number)
        before = attempt.trial
        attempt.begin(change.apply)
        # Only now, so that no record ever needs a checkpoint that is gone.
        checkpoints.discard(self._store, before, attempt.trial, self._run.ranking)
        if attempt.trial != change.apply(change.before):  # its worker got further, or ended it
            self._dispatcher.observe(attempt.trial)

    def _keep_best_checkpoints(self, retired: list[Trial]) -> None:
        contenders = [*self._leaders, *retired]
        self._leaders = checkpoints.leaders(contenders, self._run.config)
        kept = {trial.number for trial in self._leaders}
        for trial in contenders:
            if trial.number not in kept and not trial.will_train:
                checkpoints.discard(self._store, trial, None, self._run.ranking)
