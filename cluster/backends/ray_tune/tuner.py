"""Runs a study's trials with Ray Tune's `Tuner`.

A Tune trial is one of ours from when it starts or resumes until it pauses or ends. So a trial that
pauses becomes several Tune trials of the same name, and Tune never holds a checkpoint.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from cluster.backends.coordinator import Coordinator
from cluster.backends.ray_tune import local, nodes
from cluster.backends.ray_tune.callback_transfer import PackedCallbacks, State, state_of
from cluster.backends.ray_tune.callbacks import UserCallbacks
from cluster.backends.ray_tune.control import SearchEnded, Unsaved, ending_the_search
from cluster.backends.ray_tune.results import HEAD, PROBLEM, Assignment, trial_name, trial_number
from cluster.backends.ray_tune.schedulers import RAY_SCHEDULERS
from cluster.backends.ray_tune.worker import Worker
from cluster.errors import StudyError
from cluster.processes import own_scratch
from cluster.search.dispatcher import RETRIES
from cluster.store.directory import Store
from cluster.store.heads import Head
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


class _Searcher(Unsaved, Searcher):
    """Gives Tune the next trial to train, new or resumed. Its config is its parameters."""

    def __init__(self, coordinator: Coordinator, room: Callable[[], int]) -> None:
        super().__init__()
        self._coordinator, self._room = coordinator, room
        self.numbers: dict[str, int] = {}  # of the open trials, by Tune's id

    def suggest(self, trial_id: str) -> Any:
        # Choosing only when a worker is free gives the sampler the most to go on.
        with ending_the_search():
            if len(self.numbers) >= self._room():
                return None
            if self._coordinator.is_over():
                raise SearchEnded
            number = self._coordinator.next_trial()
        if number is None:
            return None
        self.numbers[trial_id] = number
        return self._coordinator.trials[number].params

    def folder_name(self, trial_id: str) -> str:
        number = self.numbers[trial_id]
        first_epoch = len(self._coordinator.trials[number].epochs) + 1
        return f"{trial_name(number)}_from_epoch_{first_epoch:04}"

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        number = self.numbers.pop(trial_id)
        if error:
            with ending_the_search():
                self._coordinator.requeue(number)


class _TrialScheduler(Unsaved, FIFOScheduler):
    """Reports each epoch to the coordinator, and has Tune continue or stop as that decides."""

    def __init__(self, coordinator: Coordinator, free_slots: Callable[[], int]) -> None:
        """`free_slots` counts those of the live nodes, less one for each open trial."""
        super().__init__()  # type: ignore[no-untyped-call]
        self._coordinator, self._free_slots = coordinator, free_slots
        self._pending: list[Trial] = []  # oldest first

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._pending.append(trial)
        trial.config = Assignment(trial.config)
        with ending_the_search():
            trial.config.head = self._coordinator.hand_over(trial_number(str(trial)))

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """The trial that gets a free actor. Tune cancels any that was starting for it.

        Ray gives slots to the oldest trials, so their actors are starting, however long that takes.
        The free actor goes to the first trial that has no slot, or else to the newest.
        """
        self._pending = [trial for trial in self._pending if trial.status == Trial.PENDING]
        without_slot = 1 + max(0, -self._free_slots())  # the free actor holds one itself
        return self._pending[-without_slot:][0] if self._pending else None

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        with ending_the_search():
            if PROBLEM in result:
                raise StudyError(result[PROBLEM])
            head = Head.model_validate_json(result[HEAD]) if HEAD in result else None
            continues = self._coordinator.report(result["trial"], head)
        params = self._coordinator.trials[result["trial"]].params
        if trial.config != params:  # a builder's are known only once it has built
            trial.set_config(dict(params))
            trial.evaluated_params = dict(params)
        return TrialScheduler.CONTINUE if continues else TrialScheduler.STOP

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        trial.config = dict(trial.config)  # its head is out of date, so the retry reads the store
        with ending_the_search():
            self._coordinator.worker_died(trial_number(str(trial)))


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
    job: Job, run: Run, address: str | None, env: dict[str, str]
) -> tuple[Callable[[], int], Callable[[], int]]:
    """Returns two functions: for the number of trials to keep open, and the live nodes' slots."""
    if address is None:
        local.start(run)
        return lambda: run.workers, lambda: run.workers
    nodes.connect(address)
    monitor = nodes.ClusterMonitor(job, run.config.resources.cpus, env)
    most = run.config.resources.workers or run.trials
    return lambda: min(monitor.room(), most), lambda: monitor.live_slots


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
    room, live_slots = _start_ray(job, run, address, env)
    searcher = _Searcher(coordinator, room)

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
            scheduler=_TrialScheduler(coordinator, lambda: live_slots() - len(searcher.numbers)),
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
            callbacks=callbacks,
            verbose=0,
        ),
    )
