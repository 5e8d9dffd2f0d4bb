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
from cluster.store.records import Run


def state_of(store: Store, run: Run) -> tuple[str, float]:
    """The run's state, as in `Status.state`, and the seconds since its driver was last seen."""
    heartbeat = store.heartbeat(run.number)
    silence = max(0.0, time.time() - (heartbeat.seen if heartbeat else run.started))
    if heartbeat and heartbeat.outcome:
        return heartbeat.outcome, silence
    state = "running" if silence < LEASE_SECONDS else "silent"
    return state, silence


@dataclass(frozen=True)
class Status:
    state: str  # running, finished, interrupted, failed, or silent if the driver seems dead
    host: str  # the driver's
    seconds_since_seen: float
    objective: Objective
    trials: int  # the cap
    results: list[Result]  # best first
    workers: dict[str, Result]  # the trial that each one is training
    seconds_left: float | None
    guessing: Diagnosis | None  # set if the leader is no better than a guess

    @classmethod
    def of(cls, store: Store) -> Status:
        run = store.require_run()
        snapshot = Progress(run, {}).after(store.trials(run.since).values())
        state, silence = state_of(store, run)
        ranking, live = run.ranking, state == "running"
        busy = [trial for trial in snapshot.trials if live and trial.status == "running"]
        evidence = Evidence(store, run, ranking.best_first(snapshot.trials))
        return cls(
            state=state,
            host=run.host,
            seconds_since_seen=silence,
            objective=ranking.objective,
            trials=max(run.trials, len(snapshot.trials)),
            results=leaderboard(snapshot.trials, ranking),
            workers={trial.worker or "": Result.of(trial, ranking) for trial in busy},
            seconds_left=snapshot.seconds_left if live else None,
            guessing=no_better_than_guessing(evidence),
        )
