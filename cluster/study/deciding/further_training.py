"""`export --refit` and `--more-epochs`: each is a study of one trial, in the cache.

So the worker's runner trains it, the same command continues it after a kill, and the user's own
study stays as it was.
"""

import hashlib
import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from cluster import processes
from cluster.config.schema import Config
from cluster.errors import StudyError
from cluster.store import checkpoints, shared_weights
from cluster.store.attempts import Attempt
from cluster.store.claim import claim, this_driver
from cluster.store.directory import Store
from cluster.store.records import FurtherTraining, Run, Trial
from cluster.study.observer import Observer
from cluster.study.planning import machine
from cluster.worker.context import Job
from cluster.worker.solo import PROGRESS
from cluster.worker.tasks.table import task_of
from trainables.data.cache import cache_root

_REBUILDER = "cluster.worker.solo:rebuild_checkpoint"
_READY = {"status": "paused", "reason": None, "traceback": None, "worker": None, "warning": None}


@dataclass(frozen=True)
class StoredTrial:
    store: Store
    run: Run
    trial: Trial

    @property
    def best_epoch(self) -> int:
        return self.run.ranking.best_epoch(self.trial) or 0


@contextmanager
def trained_further(
    chosen: StoredTrial, config: Config, refit: bool, epochs: int, observer: Observer
) -> Iterator[StoredTrial]:
    """A refit trains anew for `epochs`. Otherwise they follow the chosen trial's best epoch."""
    done = 0 if refit else chosen.best_epoch
    checkpoint = checkpoints.name_of(chosen.trial, chosen.best_epoch)
    key = repr((chosen.store.run(chosen.run.since).started, checkpoint, refit, epochs))
    folder = cache_root() / "further-training" / hashlib.sha256(key.encode()).hexdigest()[:20]
    store, shares = Store(str(folder)), machine.share_out(config, chosen.run.shape)

    def follow(line: str) -> None:
        if line.startswith(PROGRESS):
            observer.working("training", int(line.split()[1]) - done, epochs)

    shared_weights.require_backbones(chosen.store, chosen.run.findings.backbones)
    with claim(store):
        run = _start_run(store, chosen, config, refit, done + epochs, shares.gpus)
        if store.trial(0, run.since) is None:
            _add_trial(store, run, chosen, done, config, shares)
        Attempt.take_over(store, run.number, 0).begin(_retried)
        job = Job(str(folder), run.number, config.data_path, shares.gpus)
        env, keras = shares.slots()[0], task_of(config).is_keras_model
        processes.call("cluster.worker.solo:train", job, env=env, log=follow, keras=keras)
        trial = store.trials(run.since)[0]
        if trial.status == "failed":  # the folder stays, so that a retry loses no epoch
            raise StudyError(f"training failed, so nothing was written: {trial.reason}")
        if problem := _why_unusable(StoredTrial(store, run, trial), done):
            shutil.rmtree(folder, ignore_errors=True)
            raise StudyError(f"{problem}, so nothing was written")
        yield StoredTrial(store, run, trial)
    shutil.rmtree(folder, ignore_errors=True)


def _start_run(
    store: Store, chosen: StoredTrial, config: Config, refit: bool, last_epoch: int, gpus: float
) -> Run:
    search = {
        "scheduler": "none",
        "repeats": 1,
        "time_limit": None,
        "epoch_timeout": None,
        "max_epochs": last_epoch,
    }
    history = [epoch.metrics for epoch in chosen.trial.epochs]
    changed = {"search": config.search.model_copy(update=search), "resources": config.resources}
    run = chosen.run.model_copy(
        update={
            "number": store.last_run_number() + 1,
            "since": 1,
            "config": chosen.run.config.model_copy(update=changed),
            "further": FurtherTraining(refit=refit, history=history),
            "trials": 1,
            "gpus": gpus,
            **this_driver(store),
        }
    )
    store.create()
    store.add_run(run, chosen.store.source(chosen.run))
    return run


def _add_trial(
    store: Store, run: Run, chosen: StoredTrial, done: int, config: Config, shares: machine.Shares
) -> None:
    # The epochs that it starts from are no candidates for the export.
    epochs = [
        epoch.model_copy(update={"scored": False, "metrics": epoch.exported_metrics, "each": []})
        for epoch in chosen.trial.epochs[:done]
    ]
    trial = chosen.trial.but(**_READY, number=0, epochs=epochs, passed=done)
    if done and (packed := checkpoints.first_training(chosen.store, chosen.trial, done)):
        checkpoints.write(store, trial, packed)
    elif done:  # trained again in its own study, since here the schedule is longer
        job = Job(chosen.store.files.location, chosen.run.number, config.data_path, shares.gpus)
        arguments = job, chosen.trial, store.files.location, trial
        processes.call(_REBUILDER, *arguments, env=shares.slots()[0], log=lambda line: None)
    store.add_trial(run.number, trial)


def _retried(trial: Trial) -> Trial:
    """The cause of a failure may have been mended since."""
    return trial.but(**_READY) if trial.status == "failed" else trial


def _why_unusable(trained: StoredTrial, done: int) -> str | None:
    trial, ranking = trained.trial, trained.run.ranking
    if trial.status == "diverged":
        return f"training diverged in epoch {len(trial.epochs)}"
    if len(trial.epochs) <= done:
        return f"this trial's fit has no epoch after epoch {done}"
    if max(ranking.gains(trial)) == -math.inf:
        return f"{ranking.objective.metric} was not finite in any epoch that could be exported"
    return None
