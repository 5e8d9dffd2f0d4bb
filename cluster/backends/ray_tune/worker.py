"""The Tune trainable. One actor serves trial after trial."""

import os
from contextlib import suppress
from typing import Any

from ray import tune

from cluster.errors import StudyError
from cluster.store.directory import SupersededError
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
        self._number: int = new_config["trial"]
        self._runner: TrialRunner | None = None
        return True

    def step(self) -> dict[str, Any]:
        try:
            self._context = self._context or WorkerContext(self._job)
            is_first = self._runner is None
            self._runner = self._runner or TrialRunner(self._context, self._number)
            # Time may have run out while this stint waited for a node, so ask before training.
            if not (is_first and self._context.config.search.time_limit):
                self._runner.step()
        except SupersededError:
            self._runner = None
        except StudyError as error:
            return {"problem": str(error)}
        return {"problem": None}
