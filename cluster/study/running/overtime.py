"""Notices an epoch that hangs past `search.time_limit`, which no worker would report."""

from cluster.analysis.progress import Snapshot
from cluster.store.clock import clock
from cluster.store.records import Trial, run_of, seconds_spent

_GRACE_SECONDS, _GRACE_EPOCHS = 60, 3  # whichever is longer, by the study's longest epoch
_STARTING_SECONDS = 600  # in place of the first, until this run has finished an epoch


class OverdueError(Exception):
    pass


class Overtime:
    def __init__(self) -> None:
        self._due: float | None = None

    def check(self, snapshot: Snapshot) -> None:
        """Raises if a trial is still in an epoch, once the limit and the grace have both passed."""
        limit = snapshot.run.config.search.time_limit
        if not limit:
            return
        has_news = any(_has_trained_in(snapshot.run.number, trial) for trial in snapshot.changed)
        seconds = (epoch.seconds for trial in snapshot.trials for epoch in trial.epochs)
        if (has_news or self._due is None) and (longest := max(seconds, default=0)):
            left = max(0, limit - seconds_spent(snapshot.trials))
            grace = max(_GRACE_SECONDS if has_news else _STARTING_SECONDS, _GRACE_EPOCHS * longest)
            self._due = clock().read() + left + grace
        if self._due is None or clock().read() < self._due:
            return
        hung = [
            f"epoch {len(trial.epochs) + 1} of trial {trial.number}"
            + (f", on {trial.worker}" if trial.worker else "")
            for trial in snapshot.trials
            if trial.status == "running"
        ]
        if hung:
            raise OverdueError(
                f"search.time_limit has long passed, so these are given up: {'; '.join(hung)}"
            )


def _has_trained_in(run: int, trial: Trial) -> bool:
    return bool(trial.epochs) and run_of(trial.epochs[-1].attempt) == run
