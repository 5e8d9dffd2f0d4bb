"""Runs a study's trials with Ray Tune's `Tuner`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from cluster.backends.ray_tune import local
from cluster.backends.ray_tune.schedulers import rules_for
from cluster.backends.ray_tune.worker import Worker
from cluster.dispatch import RETRIES, Dispatcher
from cluster.errors import StudyError
from cluster.runner.workshop import Job
from cluster.store.directory import Store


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

    def __init__(self, dispatcher: Dispatcher, workers: int) -> None:
        super().__init__()
        self._dispatcher, self._workers = dispatcher, workers
        self._open: dict[str, int] = {}

    def suggest(self, trial_id: str) -> Any:
        # Choosing only when a worker is free gives the sampler the most to go on.
        if len(self._open) >= self._workers:
            return None
        with _ending_the_search():
            if self._dispatcher.is_over():
                raise _Over(None)
            number = self._dispatcher.next_trial()
        if number is None:
            return None
        self._open[trial_id] = number
        return {"trial": number}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        number = self._open.pop(trial_id)
        if error:
            with _ending_the_search():
                self._dispatcher.take_back(number)


class _Verdicts(_Unsaved, FIFOScheduler):
    """Carries out the rungs' verdicts."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._dispatcher = dispatcher
        self._stints: list[Trial] = []

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._stints = [stint for stint in self._stints if not stint.is_finished()] + [trial]

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        # The newest gets a free actor. The oldest would give up the actor that is starting for it,
        # and with short trials no second actor would ever finish starting.
        return next((stint for stint in self._stints[::-1] if stint.status == Trial.PENDING), None)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        with _ending_the_search():
            if result["problem"]:
                raise StudyError(result["problem"])
            goes_on = self._dispatcher.report(trial.config["trial"])
        return TrialScheduler.CONTINUE if goes_on else TrialScheduler.STOP

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        with _ending_the_search():
            self._dispatcher.worker_died(trial.config["trial"])


def search(job: Job) -> None:
    store = Store(job.location)
    run = store.run(job.run)
    dispatcher = Dispatcher(store, run, rules_for(run.config.search))
    directory, scratch = str(Path.cwd()), os.environ["TUNEFLEET_SCRATCH"]
    os.chdir(scratch)  # Ray puts this directory on each worker's import path
    local.start(run)
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(run.workers)
    worker = tune.with_parameters(Worker, job=job, directory=directory)
    tuner = tune.Tuner(
        tune.with_resources(worker, {"cpu": run.config.resources.cpus, "gpu": run.gpus}),
        tune_config=tune.TuneConfig(
            search_alg=_Stints(dispatcher, run.workers),
            scheduler=_Verdicts(dispatcher),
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
