"""Runs a study's trials with Ray Tune's `Tuner`.

A Tune trial is one of ours from when it starts or resumes until it pauses or ends. So a trial that
pauses becomes several Tune trials of the same name, and Tune never holds a checkpoint.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ray import tune
from ray.tune.experiment import Trial

from cluster.backends.coordinator import Coordinator
from cluster.backends.ray_tune import local, nodes
from cluster.backends.ray_tune.callback_transfer import PackedCallbacks, State, state_of
from cluster.backends.ray_tune.callbacks import UserCallbacks
from cluster.backends.ray_tune.control import SearchEnded
from cluster.backends.ray_tune.coordinated import (
    ActorPlaces,
    CoordinatedScheduler,
    CoordinatedSearcher,
)
from cluster.backends.ray_tune.results import trial_name
from cluster.backends.ray_tune.schedulers import RAY_SCHEDULERS
from cluster.backends.ray_tune.worker import Worker
from cluster.errors import StudyError
from cluster.processes import own_scratch
from cluster.search.blame import Blame
from cluster.search.dispatcher import RETRIES
from cluster.store.directory import Store
from cluster.store.records import Run
from cluster.worker.context import Job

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


def search(
    job: Job, address: str | None, packed: PackedCallbacks | None
) -> tuple[list[State], StudyError | None]:
    """Returns the callbacks' state, which the caller wants after an error too, and any error."""
    callbacks = packed.unpack() if packed else []
    error = None
    try:
        _search(job, address, callbacks)
    except StudyError as raised:
        error = raised
    return [state_of(callback) for callback in callbacks], error


def _search(job: Job, address: str | None, callbacks: list[tune.Callback]) -> None:
    store = Store(job.location, on_outage=print)
    run = store.run(job.run)
    coordinator = Coordinator(store, run, RAY_SCHEDULERS, own_scratch())
    if not callbacks:
        _fit(_tuner(job, run, address, coordinator, []))
        return
    user_callbacks = UserCallbacks(callbacks, coordinator, store.files, run.number)
    tuner = _tuner(job, run, address, coordinator, [user_callbacks])
    try:
        _fit(tuner)
    except StudyError:
        with suppress(StudyError):  # the first error is the one to report
            user_callbacks.end()
        raise
    user_callbacks.end()


def _fit(tuner: tune.Tuner) -> None:
    try:
        tuner.fit()
    except SearchEnded as ended:
        if ended.error:
            raise ended.error from None
    else:
        raise StudyError("Ray Tune stopped before the search was over")


def _start_ray(
    job: Job, run: Run, address: str | None, env: dict[str, str], blame: Blame
) -> tuple[Callable[[], int], Callable[[], int]]:
    """Returns two functions: for the number of trials to keep open, and the live nodes' slots."""
    if address is None:
        local.start(run)
        return lambda: run.workers, lambda: run.workers
    nodes.connect(address)
    monitor = nodes.ClusterMonitor(job, run.config.resources.cpus, env)
    most = run.config.resources.workers or run.trials

    def room() -> int:
        blame.expected_places = monitor.live_places
        return min(monitor.room(), most)

    return room, lambda: monitor.live_slots


def _tuner(
    job: Job,
    run: Run,
    address: str | None,
    coordinator: Coordinator,
    callbacks: list[tune.Callback],
) -> tune.Tuner:
    directory, scratch = str(Path.cwd()), str(own_scratch())
    os.chdir(scratch)  # Ray puts this directory on each worker's import path
    env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    room, live_slots = _start_ray(job, run, address, env, coordinator.blame)
    searcher = CoordinatedSearcher(coordinator, room)

    # Not methods, since Tune would deep-copy their object for each trial.
    def name(trial: Trial) -> str:
        return trial_name(searcher.numbers[trial.trial_id])

    def folder(trial: Trial) -> str:
        return searcher.folder_name(trial.trial_id)

    worker = tune.with_parameters(Worker, job=job, directory=directory, env=env)
    return tune.Tuner(
        tune.with_resources(worker, {"cpu": run.config.resources.cpus, "gpu": run.gpus}),
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            scheduler=CoordinatedScheduler(coordinator, searcher, live_slots),
            num_samples=-1,
            reuse_actors=True,
            trial_name_creator=name,
            trial_dirname_creator=folder,
        ),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=scratch,
            failure_config=tune.FailureConfig(max_failures=RETRIES),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            callbacks=[ActorPlaces(coordinator, searcher), *callbacks],
            verbose=0,
        ),
    )
