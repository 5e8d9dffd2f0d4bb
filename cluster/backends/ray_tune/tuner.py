"""Runs a study's trials with Ray Tune's `Tuner`."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from cluster.backends.coordinator import Coordinator
from cluster.backends.ray_tune import local, nodes
from cluster.backends.ray_tune.schedulers import RAY_SCHEDULERS
from cluster.backends.ray_tune.worker import Worker
from cluster.errors import StudyError
from cluster.search.dispatcher import RETRIES
from cluster.store.directory import Store
from cluster.store.records import Run
from cluster.worker.context import Job

_STARTING_SECONDS = 20
# Other nodes reach the storage as the driver does. Its profiles and files mean nothing to them.
_AWS = (
    "ACCESS_KEY_ID",
    "SECRET_ACCESS_KEY",
    "SESSION_TOKEN",
    "REGION",
    "DEFAULT_REGION",
    "ENDPOINT_URL",
    "ENDPOINT_URL_S3",
    "EC2_METADATA_DISABLED",
)
_PASSED_ON = ("KERAS_BACKEND", "RAY_CHDIR_TO_TRIAL_DIR", *(f"AWS_{name}" for name in _AWS))


class _Over(BaseException):
    """Leaves `Tuner.fit` at once, with the error if there is one.

    Tune would wrap an Exception, and at a normal end it writes and reads back files for every
    trial, which nothing here uses.
    """


@contextmanager
def _ending_the_search() -> Iterator[None]:
    try:
        yield
    except StudyError as error:
        raise _Over(error) from error


class _Unsaved:
    def __getstate__(self) -> dict[str, Any]:
        """Tuner pickles its parts for `Tuner.restore`. Ours are rebuilt from the store instead."""
        return {}


class _Stints(_Unsaved, Searcher):
    """Each Tune trial is one stint: a trial of ours, from where it is until it pauses or ends."""

    def __init__(self, coordinator: Coordinator, room: Callable[[], int]) -> None:
        super().__init__()
        self._coordinator, self._room = coordinator, room
        self._open: dict[str, int] = {}

    def suggest(self, trial_id: str) -> Any:
        # Choosing only when a worker is free gives the sampler the most to go on.
        with _ending_the_search():
            if len(self._open) >= self._room():
                return None
            if self._coordinator.is_over():
                raise _Over(None)
            number = self._coordinator.next_trial()
        if number is None:
            return None
        self._open[trial_id] = number
        return {"trial": number}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        number = self._open.pop(trial_id)
        if error:
            with _ending_the_search():
                self._coordinator.requeue(number)


class _Decisions(_Unsaved, FIFOScheduler):
    """Carries out the rungs' verdicts."""

    def __init__(self, coordinator: Coordinator) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._coordinator = coordinator
        self._pending: dict[Trial, float] = {}

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._pending[trial] = time.monotonic()

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """The stint that gets a free actor, in place of the one that was starting for it.

        That is the newest, or with short trials no second actor would ever finish starting. But
        one that has waited long is waiting for a node, and may be holding up its bracket.
        """
        self._pending = {t: at for t, at in self._pending.items() if t.status == Trial.PENDING}
        oldest, since = next(iter(self._pending.items()), (None, math.inf))
        overdue = time.monotonic() - since > _STARTING_SECONDS
        return oldest if overdue else next(reversed(self._pending), None)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        with _ending_the_search():
            if result["problem"]:
                raise StudyError(result["problem"])
            continues = self._coordinator.report(trial.config["trial"])
        return TrialScheduler.CONTINUE if continues else TrialScheduler.STOP

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        with _ending_the_search():
            self._coordinator.worker_died(trial.config["trial"])


def _start(job: Job, run: Run, address: str | None, env: dict[str, str]) -> Callable[[], int]:
    """Returns a function that gives the number of trials to keep open."""
    if address is None:
        local.start(run)
        return lambda: run.workers
    nodes.connect(address)
    watch = nodes.ClusterMonitor(job, run.config.resources.cpus, env)
    return lambda: min(watch.room(), run.config.resources.workers or run.trials)


def search(job: Job, address: str | None) -> None:
    store = Store(job.location)
    run = store.run(job.run)
    coordinator = Coordinator(store, run, RAY_SCHEDULERS)
    directory, scratch = str(Path.cwd()), os.environ["TUNEFLEET_SCRATCH"]
    os.chdir(scratch)  # Ray puts this directory on each worker's import path
    env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    room = _start(job, run, address, env)
    worker = tune.with_parameters(Worker, job=job, directory=directory, env=env)
    tuner = tune.Tuner(
        tune.with_resources(worker, {"cpu": run.config.resources.cpus, "gpu": run.gpus}),
        tune_config=tune.TuneConfig(
            search_alg=_Stints(coordinator, room),
            scheduler=_Decisions(coordinator),
            num_samples=-1,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=scratch,
            failure_config=tune.FailureConfig(max_failures=RETRIES),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    )
    try:
        tuner.fit()
    except _Over as over:
        if error := over.args[0]:
            raise error from None
    else:
        raise StudyError("Ray Tune stopped before the search was over")
