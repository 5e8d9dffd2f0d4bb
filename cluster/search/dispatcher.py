"""Decides what each free worker trains next. Each backend carries these decisions out."""

import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from itertools import count
from typing import Any

from cluster.config.space.conditions import Space
from cluster.errors import TrialsFailedError
from cluster.search.failures import Streak
from cluster.search.samplers.sampler import Sampler
from cluster.search.schedulers.table import Decision, Scheduler, next_stop, rung_epochs
from cluster.store import checkpoints
from cluster.store.directory import Attempt, Store
from cluster.store.records import Run, Trial, run_of, seconds_spent

RETRIES = 3  # for a trial whose workers keep dying within one epoch


class Dispatcher:
    """A trial that has not ended is ready, running, or waiting at a rung for its verdict."""

    def __init__(
        self,
        store: Store,
        run: Run,
        rules: Scheduler,
        space: Space,
        declares_parameters: bool = False,
    ) -> None:
        self._store, self._run, self._scheduler = store, run, rules
        self._ranking, self._search = run.ranking, run.config.search
        self._rung_epochs = rung_epochs(self._search)
        self._sampler = Sampler(run, space)
        self._declares_parameters = declares_parameters
        self._trials: dict[int, Trial] = {}
        self._ready: deque[int] = deque()
        self._running: set[int] = set()
        self._waiting: dict[int, int] = {}  # the rung of each
        self._reported: dict[int, int] = defaultdict(int)  # how many rungs each has reported
        self._deaths: Counter[tuple[int, int]] = Counter()
        self._cohorts = 0
        self._used_up = False
        self._deadline: float | None = None
        for trial in store.trials(run.since).values():
            self._learn(trial)
        self._numbers = (number for number in count() if number not in self._trials)
        self._leaders = checkpoints.leaders(self._trials.values(), run.config)
        self._time_left = (self._search.time_limit or math.inf) - seconds_spent(
            self._trials.values()
        )
        self._streak = Streak(self._trials.values())
        self._replay()

    def next_trial(self) -> int | None:
        """A trial to train now, if there is one."""
        if not self._has_work():
            return None
        self._running.add(number := self._ready.popleft())
        return number

    def is_over(self) -> bool:
        return not self._running and not self._has_work()

    def report(self, number: int) -> bool:
        """A worker has committed an epoch or an outcome. Should it carry on with the trial?"""
        trial = self._refresh(number)
        self._running.discard(number)
        # The clock starts with this run's first epoch.
        if (
            self._deadline is None
            and trial.epochs
            and run_of(trial.epochs[-1].attempt) == self._run.number
        ):
            self._deadline = time.monotonic() - trial.epochs[-1].seconds + self._time_left
        if trial.ended:
            self._retire(trial)
            self._apply(self._scheduler.drop(number))
        elif self._is_due(trial):
            self._judge(trial)
            self._has_work()  # if that work is this trial, it need not pause
        else:
            self._ready.appendleft(number)
        if number in self._ready and not self._out_of_time():
            self._ready.remove(number)
            self._running.add(number)
        elif self._trials[number].status == "running":
            self._mark(number, status="paused")
        return number in self._running

    def worker_died(self, number: int) -> None:
        """Count a death against the trial, which stays with the backend until `take_back`."""
        trial = self._refresh(number)
        self._deaths[key := (number, len(trial.epochs))] += 1
        if self._deaths[key] > RETRIES and not trial.ended:
            reason = (
                f"its worker died {RETRIES + 1} times in epoch {len(trial.epochs) + 1}; "
                "it may be crashing or running out of memory"
            )
            self._mark(number, status="failed", reason=reason)

    def requeue(self, number: int) -> None:
        """The trial has no worker any more. It goes on from whatever the store holds."""
        if number in self._running and self.report(number):
            self._running.remove(number)
            self._ready.appendleft(number)
            self._mark(number, status="paused")

    def _has_work(self) -> bool:
        if self._out_of_time():
            return False
        if not self._ready:
            self._admit([])
        if not self._ready and not self._running:
            self._settle_waiting()
        elif not self._ready and self._scheduler.has_runners_up:
            self._promote_runner_up()
        return bool(self._ready)

    def _replay(self) -> None:
        """Tell the rules what earlier runs saw. A verdict binds only a trial that still waits."""
        cohorts: dict[int, list[int]] = defaultdict(list)
        for trial in self._trials.values():
            cohorts[trial.cohort].append(trial.number)
        for cohort in sorted(cohorts):
            self._cohorts, members = cohort, cohorts[cohort]
            fresh = not any(self._trials[n].epochs or self._trials[n].ended for n in members)
            if fresh and cohort == max(cohorts):  # a kill may have cut its admission short
                self._admit(members)
            else:
                self._scheduler.admit(cohort, members)
                self._cohorts += 1
        admitted = set(self._ready)
        alive = [trial for trial in self._trials.values() if trial.number not in admitted]
        self._ready.extendleft(
            t.number for t in alive[::-1] if not t.ended and not self._at_rung(t)
        )
        for rung, epoch in enumerate(self._rung_epochs):
            for trial in alive:
                if trial.ended and not _was_judged(trial, epoch):
                    self._apply(self._scheduler.drop(trial.number))
            alive = [trial for trial in alive if _was_judged(trial, epoch)]
            for trial in sorted(alive, key=lambda trial: trial.epochs[epoch - 1].ended):
                self._judge(trial, rung)

    def _at_rung(self, trial: Trial) -> bool:
        return len(trial.epochs) in self._rung_epochs and trial.passed < len(trial.epochs)

    def _is_due(self, trial: Trial) -> bool:
        return self._at_rung(trial) and self._reported[trial.number] <= self._rung_of(trial)

    def _rung_of(self, trial: Trial) -> int:
        return self._rung_epochs.index(len(trial.epochs))

    def _judge(self, trial: Trial, rung: int | None = None) -> None:
        rung = self._rung_of(trial) if rung is None else rung
        epoch = self._rung_epochs[rung]
        self._reported[trial.number] = rung + 1
        if not trial.ended and len(trial.epochs) == epoch > trial.passed:
            self._waiting[trial.number] = rung
        self._apply(self._scheduler.report(trial.number, rung, self._ranking.gain(trial, epoch)))

    def _apply(self, decisions: Iterable[Decision]) -> None:
        for number, rung, continues in decisions:
            if self._waiting.get(number) != rung:
                continue
            del self._waiting[number]
            if continues:
                self._ready.appendleft(number)
            else:
                reason = f"not among the best after epoch {self._rung_epochs[rung]}"
                self._retire(self._mark(number, status="stopped", reason=reason))

    def _admit(self, members: list[int]) -> None:
        size = self._scheduler.cohort_size(self._cohorts)
        while len(members) < size and len(self._trials) < self._run.trials and not self._used_up:
            params = self._sampler.ask(number := next(self._numbers))
            if params is None:
                self._used_up = True
                break
            proposal = params if self._declares_parameters else None
            trial = Trial(number=number, cohort=self._cohorts, params=params, proposal=proposal)
            self._store.add_trial(self._run.number, trial)
            members.append(self._learn(trial).number)
        if members:
            self._scheduler.admit(self._cohorts, members)
            self._cohorts += 1
            self._ready.extend(members)

    def _settle_waiting(self) -> None:
        """No more trials will come. The best that may yet win goes on, and else all stop."""
        completed = [trial for trial in self._trials.values() if trial.status == "completed"]
        for trial in self._waiting_in_order():
            epoch, gain = len(trial.epochs), self._ranking.gain(trial, len(trial.epochs))
            if all(gain > self._ranking.gain(t, min(epoch, len(t.epochs))) for t in completed):
                self._apply([Decision(trial.number, self._waiting[trial.number], True)])
                return
        self._apply([Decision(number, at, False) for number, at in self._waiting.items()])

    def _promote_runner_up(self) -> None:
        """A worker would idle to the end, so it gets a trial that needs about no more time."""
        if not self._waiting:
            return
        next_best = self._waiting_in_order()[0]
        ahead = (self._trials[n] for n in self._running)
        spare = (self._seconds_to_go(t) for t in ahead if len(t.epochs) >= len(next_best.epochs))
        if max(spare, default=-1) >= 0.75 * self._seconds_to_go(next_best):
            self._apply([Decision(next_best.number, self._waiting[next_best.number], True)])

    def _waiting_in_order(self) -> list[Trial]:
        def standing(trial: Trial) -> tuple[int, float]:
            return len(trial.epochs), self._ranking.gain(trial, len(trial.epochs))

        return sorted((self._trials[n] for n in self._waiting), key=standing, reverse=True)

    def _seconds_to_go(self, trial: Trial) -> float:
        """To its next rung, or to the end."""
        done = len(trial.epochs)
        return (next_stop(self._search, done) - done) * min(epoch.seconds for epoch in trial.epochs)

    def _out_of_time(self) -> bool:
        return self._time_left <= 0 or time.monotonic() >= (self._deadline or math.inf)

    def _learn(self, trial: Trial) -> Trial:
        self._trials[trial.number] = trial
        self._sampler.tell(trial)
        self._scheduler.observe(trial.number, self._ranking.gains(trial))
        return trial

    def _refresh(self, number: int) -> Trial:
        return self._learn(self._store.trial(number, self._run.since) or self._trials[number])

    def _mark(self, number: int, **changes: Any) -> Trial:
        """Change a trial, unless it has just ended by itself."""
        attempt = Attempt(self._store, self._run.number, number)
        before = attempt.trial
        attempt.begin(lambda trial: trial if trial.ended else trial.but(worker=None, **changes))
        checkpoints.discard(self._store, before, attempt.trial, self._ranking)
        return self._learn(attempt.trial)

    def _retire(self, trial: Trial) -> None:
        contenders = [*self._leaders, *self._streak.add(trial)]
        self._leaders = checkpoints.leaders(contenders, self._run.config)
        for loser in contenders:
            if not loser.is_open and all(loser is not leader for leader in self._leaders):
                checkpoints.discard(self._store, loser, None, self._ranking)
        if self._streak.is_alarming(min(self._running, default=math.inf)):
            for failed in self._streak.trials:
                attempt = Attempt(self._store, self._run.number, failed.number)
                attempt.begin(lambda trial: trial.but(suspect=True))
            raise TrialsFailedError(
                f"{len(self._streak.trials)} trials in a row failed with {trial.reason}\n"
                "Mend the cause, and the same command retries them."
            )


def _was_judged(trial: Trial, epoch: int) -> bool:
    """A trial that ends itself at a rung is not judged there."""
    return len(trial.epochs) - (trial.status in ("completed", "diverged")) >= epoch
