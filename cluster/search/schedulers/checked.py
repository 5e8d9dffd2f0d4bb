"""Holds a user's scheduler to the interface."""

from collections.abc import Sequence

from cluster.config.schema import Search
from cluster.search.schedulers.scheduler import Decision, Scheduler, StudyState
from cluster.search.user_class import UserClass
from trainables.errors import InputError


class CheckedScheduler(Scheduler):
    """Passes each call on, and turns an exception or a bad answer into one line."""

    def __init__(self, user_class: UserClass, search: Search) -> None:
        super().__init__(search)
        self._calling = user_class.calling
        # The trials and rungs that wait, as far as the scheduler knows. The dispatcher's may be
        # fewer, after a replay or `finish`, and that is no fault of the scheduler's.
        self._undecided: set[tuple[int, int]] = set()
        with self._calling("__init__"):
            self._scheduler: Scheduler = user_class.loaded(search)

    def report(self, trial: int, rung: int, gain: float) -> list[Decision]:
        self._undecided.add((trial, rung))
        with self._calling("report"):
            return _checked(self._scheduler.report(trial, rung, gain), self._undecided)

    def observe(self, trial: int, gains: Sequence[float]) -> None:
        with self._calling("observe"):
            self._scheduler.observe(trial, gains)

    def drop(self, trial: int) -> list[Decision]:
        with self._calling("drop"):
            return _checked(self._scheduler.drop(trial), self._undecided)

    def cohort_size(self, cohort: int) -> int:
        with self._calling("cohort_size"):
            size = self._scheduler.cohort_size(cohort)
            if not isinstance(size, int) or size < 1:
                raise InputError(f"it returned {size!r}; return a whole number from 1")
        return size

    def admit(self, cohort: int, trials: Sequence[int]) -> None:
        with self._calling("admit"):
            self._scheduler.admit(cohort, list(trials))

    def before_new_trial(self, state: StudyState) -> list[Decision]:
        with self._calling("before_new_trial"):
            return _checked(self._scheduler.before_new_trial(state), set(state.waiting.items()))

    def finish(self, state: StudyState) -> list[Decision]:
        waiting = set(state.waiting.items())
        with self._calling("finish"):
            decisions = _checked(self._scheduler.finish(state), waiting)
            if waiting and not state.running and not any(d.continues for d in decisions):
                raise InputError(
                    f"trial {min(waiting)[0]} would wait for ever; continue a trial or stop all"
                )
        return decisions


def _checked(answer: object, waiting: set[tuple[int, int]]) -> list[Decision]:
    """The answer, if it decides only about trials in `waiting`. They are taken out of that."""
    if not isinstance(answer, list) or not all(isinstance(one, Decision) for one in answer):
        raise InputError(f"it returned {answer!r}; return a list of Decision, which may be empty")
    for trial, rung, _ in answer:
        if (trial, rung) not in waiting:
            raise InputError(f"it decided about trial {trial}, which is not waiting at rung {rung}")
        waiting.remove((trial, rung))
    return [Decision(int(trial), int(rung), bool(continues)) for trial, rung, continues in answer]
