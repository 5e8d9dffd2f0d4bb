"""`scheduler: none`, under which every trial trains to the end."""

from cluster.search.schedulers.scheduler import Decision, Scheduler


class NoStopping(Scheduler):
    def report(self, trial: int, rung: int, gain: float) -> list[Decision]:
        return [Decision(trial, rung, True)]
