"""Decides what each free worker trains next, from the results that it is handed."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable
from itertools import count
from typing import Any

from cluster.search.changes import AbortRun, AddTrial, Change, RetireTrials, UpdateTrial
from cluster.search.failures import Streak
from cluster.search.samplers.proposer import Proposer
from cluster.search.schedulers.scheduler import Decision, Scheduler, StudyState
from cluster.store.records import Run, Trial, run_of, seconds_spent

RETRIES = 3  # for a trial whose workers keep dying within one epoch


class Dispatcher:
    """A trial that has not ended is ready, running, or waiting at a rung for the scheduler.

    It does no I/O. Any call may add to `changes`, which the caller must write to the store before
    it acts on the answer.
    """

    def __init__(
        self,
        run: Run,
        stored: Iterable[Trial],
        proposer: Proposer,
        scheduler: Scheduler,
        clock: Callable[[], float],
    ) -> None:
        """`stored` are the trials of earlier runs, by number. `clock` gives seconds."""
        self.trials: dict[int, Trial] = {}
        self.changes: deque[Change] = deque()
        self._run, self._proposer, self._scheduler, self._clock = run, proposer, scheduler, clock
        self._ranking, self._rung_epochs = run.ranking, scheduler.rung_epochs
        self._ready: deque[int] = deque()
        self._running: set[int] = set()
        self._waiting: dict[int, int] = {}  # the rung of each
        self._rungs_reported: dict[int, int] = defaultdict(int)
        self._deaths: Counter[tuple[int, int]] = Counter()  # by trial and epoch
        self._next_cohort = 0
        self._space_is_used_up = False
        for trial in stored:
            self.observe(trial)
        self._free_numbers = (number for number in count() if number not in self.trials)
        time_limit = run.config.search.time_limit or math.inf
        self._time_left = time_limit - seconds_spent(self.trials.values())
        self._deadline: float | None = None
        self._streak = Streak(self.trials.values())
        self._replay()

    def next_trial(self, unwanted: Collection[int] = ()) -> int | None:
        """A trial to train now, if there is one. The `unwanted` are left for another worker."""
        passed_over = [number for number in self._ready if number in unwanted]
        for number in passed_over:  # they count as running, so that the study does not end
            self._ready.remove(number)
            self._running.add(number)
        chosen = self._ready.popleft() if self._find_work() else None
        self._running.difference_update(passed_over)
        self._ready.extendleft(reversed(passed_over))
        if chosen is not None:
            self._running.add(chosen)
        return chosen

    def is_over(self) -> bool:
        return not self._running and not self._find_work()

    def report(self, trial: Trial) -> bool:
        """A worker has committed an epoch or an outcome. Should it carry on with the trial?"""
        number = trial.number
        self.observe(trial)
        self._running.discard(number)
        self._start_clock(trial)
        if trial.ended:
            self._retire(trial)
            self._apply(self._scheduler.drop(number))
        elif (rung := self._unreported_rung(trial)) is not None:
            self._report_rung(trial, rung)
            self._find_work()  # if that work is this trial, it need not pause
        else:
            self._ready.appendleft(number)
        if number in self._ready and not self._is_out_of_time():
            self._ready.remove(number)
            self._running.add(number)
        elif self.trials[number].status == "running":
            self._update(number, status="paused")
        return number in self._running

    def worker_died(self, trial: Trial) -> None:
        """Count a death against the trial, which stays with the backend until `requeue`."""
        self.observe(trial)
        epoch = len(trial.epochs) + 1
        self._deaths[trial.number, epoch] += 1
        if self._deaths[trial.number, epoch] > RETRIES and not trial.ended:
            reason = (
                f"its worker died {RETRIES + 1} times in epoch {epoch}; "
                "it may be crashing or running out of memory"
            )
            self._update(trial.number, status="failed", reason=reason)

    def requeue(self, trial: Trial) -> None:
        """The trial has no worker any more, and goes on from where this record leaves it."""
        if trial.number in self._running and self.report(trial):
            self._running.remove(trial.number)
            self._ready.appendleft(trial.number)
            self._update(trial.number, status="paused")

    def observe(self, trial: Trial) -> None:
        """Take in a trial's latest record, and decide nothing."""
        self.trials[trial.number] = trial
        self._proposer.tell(trial)
        self._scheduler.observe(trial.number, self._ranking.gains(trial))

    def _find_work(self) -> bool:
        """Make a trial ready if none is: one that the scheduler lets go on, or else a new one."""
        if self._is_out_of_time():
            return False
        if not self._ready and self._waiting:
            self._apply(self._scheduler.before_new_trial(self._state()))
        if not self._ready:
            self._admit([])
        if not self._ready and self._waiting:
            self._apply(self._scheduler.finish(self._state()))
        return bool(self._ready)

    def _state(self) -> StudyState:
        left = self._seconds_left()
        return StudyState(self.trials, self._waiting, self._running, self._ranking, left)

    def _admit(self, members: list[int]) -> None:
        """Fill the next cohort, which already has these members, with new trials."""
        size = self._scheduler.cohort_size(self._next_cohort)
        while len(members) < size and self._may_add_trial():
            trial = self._proposer.new_trial(next(self._free_numbers), self._next_cohort)
            if trial is None:
                self._space_is_used_up = True
                break
            self.changes.append(AddTrial(trial))
            self.observe(trial)
            members.append(trial.number)
        if members:
            self._scheduler.admit(self._next_cohort, members)
            self._next_cohort += 1
            self._ready.extend(members)

    def _may_add_trial(self) -> bool:
        return len(self.trials) < self._run.trials and not self._space_is_used_up

    def _replay(self) -> None:
        """Tell the scheduler what earlier runs saw. It decides only for trials that still wait."""
        self._replay_cohorts()
        admitted = set(self._ready)
        remaining = [trial for trial in self.trials.values() if trial.number not in admitted]
        resumable = [t.number for t in remaining if not t.ended and not self._is_at_rung(t)]
        self._ready.extendleft(reversed(resumable))
        for rung, epoch in enumerate(self._rung_epochs):
            for trial in remaining:
                if trial.ended and not _reached_rung(trial, epoch):
                    self._apply(self._scheduler.drop(trial.number))
            remaining = [trial for trial in remaining if _reached_rung(trial, epoch)]
            for trial in sorted(remaining, key=lambda trial: trial.epochs[epoch - 1].ended):
                self._report_rung(trial, rung)

    def _replay_cohorts(self) -> None:
        cohorts: dict[int, list[Trial]] = defaultdict(list)
        for trial in self.trials.values():
            cohorts[trial.cohort].append(trial)
        last = max(cohorts, default=None)
        for cohort, trials in sorted(cohorts.items()):
            self._next_cohort = cohort
            members = [trial.number for trial in trials]
            has_begun = any(trial.epochs or trial.ended for trial in trials)
            if cohort == last and not has_begun:  # a kill may have cut its admission short
                self._admit(members)
            else:
                self._scheduler.admit(cohort, members)
                self._next_cohort += 1

    def _is_at_rung(self, trial: Trial) -> bool:
        return len(trial.epochs) in self._rung_epochs and trial.passed < len(trial.epochs)

    def _unreported_rung(self, trial: Trial) -> int | None:
        """The rung that the trial is at, unless the scheduler has heard of that already."""
        if not self._is_at_rung(trial):
            return None
        rung = self._rung_epochs.index(len(trial.epochs))
        return rung if rung >= self._rungs_reported[trial.number] else None

    def _report_rung(self, trial: Trial, rung: int) -> None:
        epoch = self._rung_epochs[rung]
        self._rungs_reported[trial.number] = rung + 1
        if not trial.ended and len(trial.epochs) == epoch and trial.passed < epoch:
            self._waiting[trial.number] = rung
        self._apply(self._scheduler.report(trial.number, rung, self._ranking.gain(trial, epoch)))

    def _apply(self, decisions: Iterable[Decision]) -> None:
        for number, rung, continues in decisions:
            if self._waiting.get(number) != rung:  # an earlier run or `finish` has decided
                continue
            del self._waiting[number]
            if continues:
                self._ready.appendleft(number)
            else:
                reason = f"not among the best after epoch {self._rung_epochs[rung]}"
                self._update(number, status="stopped", reason=reason)
                self._retire(self.trials[number])

    def _start_clock(self, trial: Trial) -> None:
        """The time limit counts from the start of this run's first epoch."""
        if self._deadline is not None or not trial.epochs:
            return
        epoch = trial.epochs[-1]
        if run_of(epoch.attempt) == self._run.number:
            self._deadline = self._clock() - epoch.seconds + self._time_left

    def _is_out_of_time(self) -> bool:
        return self._seconds_left() <= 0

    def _seconds_left(self) -> float:
        return self._time_left if self._deadline is None else self._deadline - self._clock()

    def _update(self, number: int, **fields: Any) -> None:
        change = UpdateTrial(self.trials[number], fields)
        self.changes.append(change)
        self.observe(change.apply(change.before))

    def _retire(self, trial: Trial) -> None:
        # A trial that fails in a streak may be retried, so it keeps its checkpoint meanwhile.
        cleared = self._streak.add(trial)
        self.changes.append(RetireTrials([one.number for one in cleared]))
        if self._streak.is_alarming(min(self._running, default=math.inf)):
            failed = [one.number for one in self._streak.trials]
            message = (
                f"{len(failed)} trials in a row failed with {trial.reason}\n"
                "Mend the cause, and the same command retries them."
            )
            self.changes.append(AbortRun(failed, message))


def _reached_rung(trial: Trial, epoch: int) -> bool:
    """Whether the trial was judged after this epoch. One that ends itself there is not."""
    if trial.status in ("completed", "diverged"):
        return len(trial.epochs) > epoch
    return len(trial.epochs) >= epoch
