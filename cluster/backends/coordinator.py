"""Joins the dispatcher to the store. Both backends ask this what to train."""

from collections.abc import Mapping
from pathlib import Path

from cluster.backends import user_classes
from cluster.backends.capacity import places
from cluster.backends.trial_writer import TrialWriter
from cluster.errors import StudyError, TrialsFailedError
from cluster.search.blame import Blame
from cluster.search.changes import AbortRun, AddTrial, RetireTrials, UpdateTrial
from cluster.search.dispatcher import Dispatcher
from cluster.search.samplers.proposer import Proposer
from cluster.search.schedulers.scheduler import Scheduler
from cluster.search.schedulers.table import SCHEDULERS
from cluster.store.clock import clock
from cluster.store.directory import Store
from cluster.store.heads import Head
from cluster.store.journal import JournalWriter
from cluster.store.records import Run, Trial
from cluster.worker.tasks.table import task_of


class Coordinator:
    """Has the methods of `Dispatcher`, by trial number.

    A trial's head goes to its worker and comes back in each report, so neither need read the store.
    """

    def __init__(
        self,
        store: Store,
        run: Run,
        schedulers: Mapping[str, type[Scheduler]] = SCHEDULERS,
        scratch: Path | None = None,
    ) -> None:
        """The journal for the driver is kept in `scratch`."""
        self._store, self._run = store, run
        task = task_of(run.config)
        sampler = user_classes.sampler_for(run.config, task.space(run.findings.declared))
        scheduler = user_classes.scheduler_for(run.config.search, schedulers)
        proposer = Proposer(run, sampler, task.declares_parameters)
        stored = store.trials(run.since)
        self._writer = TrialWriter(store, run, stored.values())
        self.blame = Blame(clock().read, places(run.workers, run.gpus))
        self._announced: set[str] = set()
        self._journal = JournalWriter(scratch, stored) if scratch else None
        for trial in stored.values():
            self._writer.index(trial)
        self._dispatcher = Dispatcher(run, stored.values(), proposer, scheduler, clock().read)
        self._write_changes()

    @property
    def trials(self) -> Mapping[int, Trial]:
        """Each trial, as it was last read or written."""
        return self._dispatcher.trials

    def next_trial(self, place: str | None = None) -> int | None:
        """For a worker at this place. If that is not known yet, the worker must heed `avoided`."""
        if place:
            self.blame.hear_from(place)
            if place in self.blame.benched():
                return None
        number = self._dispatcher.next_trial(self.blame.unwanted_at(place) if place else ())
        self._write_changes()
        if place and number is not None:
            self.blame.started(number, place)
        return number

    def avoided(self, number: int) -> set[str]:
        """The places where this trial must not train now."""
        return self.blame.benched() | self.blame.avoided_by(number)

    def hand_over(self, number: int) -> Head | None:
        """For the worker that gets this trial. If it is None, that must read the store."""
        self._note(self.trials[number].but(status="running"))
        return self._writer.hand_over(number)

    def is_over(self) -> bool:
        is_over = self._dispatcher.is_over()
        self._write_changes()
        if is_over:
            self._writer.flush()
        return is_over

    def report(self, number: int, head: Head | None = None) -> bool:
        """`head` is what the worker has committed. Without it, the store is read."""
        trial = self._received(head) if head else self._read(number)
        self._note_progress(trial)
        if trial.has_faulted and self._may_be_the_place(trial):
            self._revive(number)
            self.requeue(number)
            return False
        continues = self._dispatcher.report(self._confirmed(trial))
        if continues and trial.status != "running":  # its worker has yet to write that
            self._note(trial.but(status="running"))
        self._settle(number, has_left=not continues)
        return continues

    def worker_died(self, number: int) -> None:
        self._note_progress(trial := self._read(number))
        if self._may_be_the_place(trial) and trial.has_faulted:  # recorded before it exited
            trial = self._revive(number)
        self._dispatcher.worker_died(self._confirmed(trial))
        self._settle(number, has_left=True)

    def worker_broke(self, number: int, place: str, problem: str) -> None:
        """It can train no trial at all. That ends the run only if no other place can."""
        self.requeue(number)
        if not self.blame.set_aside(place, problem):
            raise StudyError(problem)
        self._announce()

    def requeue(self, number: int) -> None:
        self._dispatcher.requeue(self._read(number))
        self._settle(number, has_left=True)

    def _may_be_the_place(self, trial: Trial) -> bool:
        """Notes a fault, unless the trial had ended: Ray's retry reports its failure once more."""
        has_ended = self.trials[trial.number].ended
        return not has_ended and self.blame.faulted(trial.number, trial.reason or "its worker died")

    def _revive(self, number: int) -> Trial:
        """Take back its failure, which may have been its worker's."""
        cleared = {"reason": None, "traceback": None, "provisional": False}
        return self._writer.amend(number, status="paused", **cleared)

    def _confirmed(self, trial: Trial) -> Trial:
        return self._writer.amend(trial.number, provisional=False) if trial.provisional else trial

    def _note_progress(self, trial: Trial) -> None:
        if len(trial.epochs) > len(self.trials[trial.number].epochs):
            self.blame.trained(trial.number)
            self._announce()

    def _settle(self, number: int, has_left: bool) -> None:
        if has_left:
            self.blame.left(number)
        if self.trials[number].ended:
            self.blame.ended(number)
        self._write_changes()

    def _announce(self) -> None:
        for place in self.blame.aside.keys() - self._announced:
            self._announced.add(place)
            print(message := f"worker {place} is set aside: {self.blame.aside[place]}")
            if self._journal:
                self._journal.warn(message)

    def _received(self, head: Head) -> Trial:
        known = self.trials[head.number].epochs
        if len(known) < head.earlier_count:  # a report was lost with its worker
            known = self._store.whole(head).epochs
        trial = head.whole(known)
        self._writer.take_back(head)
        self._note(trial)
        return trial

    def _read(self, number: int) -> Trial:
        self._writer.doubt(number)
        self._note(trial := self._store.trial(number, self._run.since) or self.trials[number])
        return trial

    def _note(self, trial: Trial) -> None:
        if self._journal:
            self._journal.add(trial)

    def _write_changes(self) -> None:
        while self._dispatcher.changes:
            match change := self._dispatcher.changes.popleft():
                case AddTrial(trial):
                    self._writer.add(trial)
                    self._note(trial)
                case UpdateTrial():
                    self._note(written := self._writer.update(change))
                    if written != change.apply(change.before):  # its worker got further
                        self._dispatcher.observe(written)
                case RetireTrials(numbers):
                    self._writer.retire([self.trials[number] for number in numbers])
                case AbortRun(numbers, message):
                    self._writer.flush()
                    for number in numbers:
                        self._writer.amend(number, suspect=True)
                    raise TrialsFailedError(message)
