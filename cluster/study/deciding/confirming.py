"""Trains a study's leaders again on fresh seeds, as a second study within the first."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count, product
from typing import Any

from cluster.analysis import confirmation
from cluster.analysis.confirmation import Confirmation, Confirmed
from cluster.analysis.diagnoses import Diagnosis, no_better_than_guessing
from cluster.analysis.evidence import Evidence
from cluster.config.schema import MOST_REPEATS, Config, Objective
from cluster.config.space.conditions import Space
from cluster.errors import TrialsFailedError
from cluster.processes import process_pool
from cluster.store import shared_weights
from cluster.store.attempts import Attempt
from cluster.store.claim import claim
from cluster.store.directory import Store
from cluster.store.records import Run, Trial
from cluster.study.deciding.destinations import Location
from cluster.study.deciding.outputs import scored_evidence
from cluster.study.observer import Observer
from cluster.study.planning import changes
from cluster.study.planning.launchers import Launcher, RayClusterLauncher
from cluster.study.planning.plan import Plan
from cluster.study.running.driver import Driver
from trainables.errors import InputError


@dataclass(frozen=True)
class Verdict:
    objective: Objective
    standings: list[Confirmed]  # best first
    is_clear: bool | None  # whether the first beats the second by more than the seeds' noise
    test_accuracy: float | None
    guessing: Diagnosis | None  # set if the first is no better than a guess


def confirm(
    study: Location,
    top: int = 3,
    seeds: int = 3,
    overrides: Mapping[str, Any] | None = None,
    observer: Observer | None = None,
    *,
    address: str | None = None,
) -> Verdict:
    """What has been trained is kept, so a second call continues or extends the first."""
    if top < 1 or not 2 <= seeds <= MOST_REPEATS:
        raise InputError(f"--top must be at least 1, and --seeds from 2 to {MOST_REPEATS}")
    evidence, observer = scored_evidence(study), observer or Observer()
    run, store = evidence.run, confirmation.store_of(evidence.store)
    config = changes.relocated(run, overrides)
    changes.require_same_data(run, config, observer)
    launcher = RayClusterLauncher(address) if address else Launcher()
    with claim(store), process_pool():
        last = store.last_run()
        trials = store.trials(last.since) if last else {}
        wanted = product(
            range(config.search.repeats, config.search.repeats + seeds), evidence.scored[:top]
        )
        begun = {(trial.first_repeat, trial.origin) for trial in trials.values()}
        missing = [(repeat, t) for repeat, t in wanted if (repeat, t.number) not in begun]
        numbers = (number for number in count() if number not in trials)
        fresh = [_again(leader, repeat, next(numbers)) for repeat, leader in missing]
        total = len(trials) + len(fresh)
        plan = Plan(
            config=_within(config, evidence.store.files.location, total),
            space=Space({}),
            trials=total,
            initial=[],
            source=evidence.store.source(run),
            data=run.data,
            findings=run.findings,
            shares=launcher.shares(config, run.shape, total).at_most(total),
            continues=last,
        )
        heartbeat = last and store.heartbeat(last.number)
        settled = all(map(confirmation.is_settled, trials.values()))
        if fresh or not (settled and heartbeat and heartbeat.outcome == "finished"):
            # These parameters have trained before, so a failure was most likely the machine's.
            for failed in (trial for trial in trials.values() if trial.status == "failed"):
                attempt = Attempt.take_over(store, store.last_run_number(), failed.number)
                attempt.begin(lambda trial: trial.but(suspect=True))
            shared_weights.require_backbones(evidence.store, run.findings.backbones)
            Driver(store, plan, launcher, observer, fresh, _best_seed).drive()
        last = store.require_run()
        trials = store.trials(last.since)
    for trial in (trial for trial in trials.values() if trial.status == "failed"):
        raise TrialsFailedError(
            f"trial {trial.origin} failed on a fresh seed, with {trial.reason}\n"
            "Mend the cause, and the same command retries it."
        )
    found = Confirmation.of(store, last, list(trials.values()))
    if not found.best_seeds:
        raise TrialsFailedError("no leader has a score on any fresh seed")
    best_seed = found.best_seeds[0]
    examined = store.winner(best_seed, run.ranking.best_epoch(best_seed) or 0)
    return Verdict(
        config.objective,
        found.standings,
        found.is_clear,
        examined.test_accuracy if examined else None,
        no_better_than_guessing(Evidence.of(evidence.store, evidence.trials), best_seed),
    )


def _best_seed(store: Store, run: Run, trials: list[Trial]) -> Trial | None:
    return next(iter(Confirmation.of(store, run, trials).best_seeds), None)


def _again(leader: Trial, repeat: int, number: int) -> Trial:
    return Trial(
        number=number,
        cohort=number,
        params=leader.params,
        proposal=leader.proposal and leader.params,
        declared=leader.declared,
        origin=leader.number,
        first_repeat=repeat,
    )


def _within(config: Config, study: str, trials: int) -> Config:
    search = {"sampler": "random", "scheduler": "none", "repeats": 1, "time_limit": None}
    sizes = {"trials": trials, "keep_checkpoints": trials}
    return config.model_copy(
        update={
            "storage": study,
            "name": confirmation.FOLDER,
            "search": config.search.model_copy(update=search | sizes),
        }
    )
