"""`export --refit` and `--more-epochs`: each is a study of one trial, in the cache.

So the worker's runner trains it, the same command continues it after a kill, and the user's own
study stays as it was.
"""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from cluster import processes
from cluster.config.schema import Config
from cluster.errors import StudyError
from cluster.store import checkpoints
from cluster.store.claim import claim, this_driver
from cluster.store.directory import Attempt, Store
from cluster.store.records import FurtherTraining, Run, Trial
from cluster.study.observer import Observer
from cluster.study.planning import machine
from cluster.worker.context import Job
from cluster.worker.solo import PROGRESS
from trainables.data.cache import cache_root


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
    key = repr((chosen.run.started, checkpoint, refit, epochs))
    folder = cache_root() / "further-training" / hashlib.sha256(key.encode()).hexdigest()[:20]
    store, shares = Store(str(folder)), machine.share_out(config, chosen.run.shape)

    def follow(line: str) -> None:
        if line.startswith(PROGRESS):
            observer.working("training", int(line.split()[1]) - done, epochs)

    with claim(store):
        run = _start_run(store, chosen, config, refit, done + epochs, shares.gpus)
        _prepare_trial(store, run, chosen, done)
        job = Job(str(folder), run.number, config.data_path, shares.gpus)
        processes.call("cluster.worker.solo:train", job, env=shares.slots()[0], log=follow)
        trial = store.trials(run.since)[0]
        if trial.status != "completed":
            raise StudyError(f"training {trial.status}, so nothing was written: {trial.reason}")
        if len(trial.epochs) <= done:
            raise StudyError(f"this trial's fit has no epoch after epoch {done}")
        yield StoredTrial(store, run, trial)
    shutil.rmtree(folder, ignore_errors=True)


def _start_run(
    store: Store, chosen: StoredTrial, config: Config, refit: bool, last_epoch: int, gpus: float
) -> Run:
    search = {"scheduler": "none", "repeats": 1, "time_limit": None, "max_epochs": last_epoch}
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


def _prepare_trial(store: Store, run: Run, chosen: StoredTrial, done: int) -> None:
    blank = {"status": "paused", "reason": None, "traceback": None, "worker": None, "warning": None}
    if earlier := store.trial(0, run.since):
        if earlier.status == "failed":  # its cause may have been mended
            Attempt(store, run.number, 0).begin(lambda trial: trial.but(**blank))
        return
    # The epochs that it starts from are no candidates for the export.
    epochs = [
        epoch.model_copy(update={"scored": False, "metrics": epoch.exported_metrics, "each": []})
        for epoch in chosen.trial.epochs[:done]
    ]
    trial = chosen.trial.but(**blank, number=0, epochs=epochs, passed=done)
    if done:
        checkpoints.copy_first_training(chosen.store, chosen.trial, store, trial, done)
    store.add_trial(run.number, trial)
