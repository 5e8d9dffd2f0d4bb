"""Where a study stands, seen from any machine."""

import time
from dataclasses import dataclass

from cluster.analysis.diagnoses import Diagnosis, no_better_than_guessing
from cluster.analysis.evidence import Evidence
from cluster.analysis.leaderboard import Result, leaderboard
from cluster.analysis.progress import Progress
from cluster.config.schema import Objective
from cluster.store.claim import LEASE_SECONDS
from cluster.store.directory import Store
from cluster.store.records import Run, Trial

_HUNG_SECONDS, _HUNG_EPOCHS = 60, 3  # whichever is longer, by the study's longest epoch


def state_of(store: Store, run: Run) -> tuple[str, float]:
    """The run's state, as in `Status.state`, and the seconds since its driver was last seen."""
    heartbeat = store.heartbeat(run.number)
    silence = max(0.0, time.time() - (heartbeat.seen if heartbeat else run.started))
    if heartbeat and heartbeat.outcome:
        return heartbeat.outcome, silence
    state = "running" if silence < LEASE_SECONDS else "silent"
    return state, silence


def _overlong(busy: list[Trial], trials: list[Trial]) -> dict[int, float]:
    longest = max((epoch.seconds for trial in trials for epoch in trial.epochs), default=0)
    usual, found = max(_HUNG_SECONDS, _HUNG_EPOCHS * longest), {}
    for trial in busy:
        began = max([trial.taken, *(epoch.ended for epoch in trial.epochs[-1:])])
        if longest and began and (seconds := time.time() - began) > usual:
            found[trial.number] = seconds
    return found


@dataclass(frozen=True)
class Status:
    state: str  # running, finished, interrupted, failed, or silent if the driver seems dead
    host: str  # the driver's
    seconds_since_seen: float
    objective: Objective
    trials: int  # the cap
    results: list[Result]  # best first
    workers: dict[str, Result]  # the trial that each one is training
    overlong: dict[int, float]  # by trial, the seconds so far of each epoch that may have hung
    seconds_left: float | None  # None if it cannot be told
    guessing: Diagnosis | None  # set if the leader is no better than a guess

    @classmethod
    def of(cls, store: Store) -> Status:
        run = store.require_run()
        snapshot = Progress(run, {}).after(store.trials(run.since).values())
        state, silence = state_of(store, run)
        ranking, live = run.ranking, state == "running"
        busy = [trial for trial in snapshot.trials if live and trial.status == "running"]
        evidence = Evidence(store, run, ranking.best_first(snapshot.trials))
        overlong = _overlong(busy, snapshot.trials)
        return cls(
            state=state,
            host=run.host,
            seconds_since_seen=silence,
            objective=ranking.objective,
            trials=max(run.trials, len(snapshot.trials)),
            results=leaderboard(snapshot.trials, ranking),
            workers={trial.worker or "": Result.of(trial, ranking) for trial in busy},
            overlong=overlong,
            seconds_left=snapshot.seconds_left if live and not overlong else None,
            guessing=no_better_than_guessing(evidence),
        )
