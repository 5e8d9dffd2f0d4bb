"""The Tune trainable. One actor serves trial after trial."""

import os
from contextlib import suppress
from typing import Any

from ray import tune
from ray.actor import exit_actor

from cluster.backends.ray_tune.results import HEAD, PROBLEM, result_of, trial_number
from cluster.errors import StudyError
from cluster.store.attempts import SupersededError
from cluster.store.records import Trial
from cluster.worker.context import Job, WorkerContext
from cluster.worker.runner import TrialRunner
from trainables.hardware import collect_garbage_rarely


class Worker(tune.Trainable):
    """Its state is in the store, so Ray needs no checkpoint to retry or resume a trial."""

    def setup(  # type: ignore[override]
        self, config: dict[str, Any], job: Job, directory: str, env: dict[str, str]
    ) -> None:
        os.environ.update(env)
        with suppress(OSError):  # another node may not have the driver's working directory
            os.chdir(directory)
        collect_garbage_rarely()
        self._job = job
        self._context: WorkerContext | None = None
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._number = trial_number(self.trial_name)
        self._head = getattr(new_config, "head", None)
        self._runner: TrialRunner | None = None
        return True

    def step(self) -> dict[str, Any]:
        try:
            trial = self._train_epoch()
        except SupersededError:
            self._runner = None
            return {"trial": self._number, "epoch": 0}
        except StudyError as error:
            return {PROBLEM: str(error)}
        self.config = trial.params  # Tune adds this to the result, and a builder may change it
        assert self._runner
        return result_of(trial) | {HEAD: self._runner.committed.model_dump_json()}

    def _train_epoch(self) -> Trial:
        self._context = self._context or WorkerContext(self._job)
        if self._runner is None:
            self._runner = TrialRunner(self._context, self._number, self._head)
            self._head = None
            # Time may have run out while the trial waited for a node, so report before training.
            if self._context.config.search.time_limit:
                return self._runner.trial
        self._runner.step()
        if self._runner.has_raised:  # Tune starts a new actor, which reports the failure
            exit_actor()
        return self._runner.trial
