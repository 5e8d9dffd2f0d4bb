"""How the schedulers that pause trials keep the workers busy at a study's end."""

from cluster.search.schedulers.scheduler import Decision, Scheduler, StudyState, next_stop
from cluster.store.records import Trial

_OVERLAP = 0.75  # the share of a runner-up's time for which another trial must be training anyway


class PromotesRunnersUp(Scheduler):
    """A worker that would idle gets the best waiting trial, if that hardly delays the end."""

    def finish(self, state: StudyState) -> list[Decision]:
        if not state.running:
            return super().finish(state)
        runner_up = state.waiting_in_order()[0]
        needed = _OVERLAP * self._seconds_to_next_stop(runner_up)
        for trial in (state.trials[number] for number in state.running):
            is_as_far = len(trial.epochs) >= len(runner_up.epochs)
            if is_as_far and self._seconds_to_next_stop(trial) >= needed:
                return [Decision(runner_up.number, state.waiting[runner_up.number], True)]
        return []

    def _seconds_to_next_stop(self, trial: Trial) -> float:
        done = len(trial.epochs)
        return (next_stop(self.search, done) - done) * min(epoch.seconds for epoch in trial.epochs)
