"""The Tune trainable. One actor serves trial after trial."""

import os
import socket
import time
from contextlib import suppress
from typing import Any

import ray
from ray import tune
from ray.actor import exit_actor

from cluster.backends.ray_tune.results import (
    HEAD,
    IDLE,
    PLACE,
    PROBLEM,
    Assignment,
    result_of,
    trial_number,
)
from cluster.errors import StudyError
from cluster.store.attempts import SupersededError
from cluster.worker.context import Job, WorkerContext
from cluster.worker.runner import TrialRunner
from trainables.hardware import collect_garbage_rarely

_IDLE_SECONDS = 0.5


class Worker(tune.Trainable):
    """Its state is in the store, so Ray needs no checkpoint to retry or resume a trial."""

    def setup(  # type: ignore[override]
        self, config: dict[str, Any], job: Job, directory: str, env: dict[str, str]
    ) -> None:
        os.environ.update(env)
        with suppress(OSError):  # another node may not have the driver's working directory
            os.chdir(directory)
        collect_garbage_rarely()
        self._job, self._place = job, _place()
        self._context: WorkerContext | None = None
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        given = new_config if isinstance(new_config, Assignment) else Assignment()
        self._number, self._head = trial_number(self.trial_name), given.head
        self._is_idle = given.is_void or self._place in given.avoided
        self._runner: TrialRunner | None = None
        return True

    def step(self) -> dict[str, Any]:
        nothing = {"trial": self._number, "epoch": 0, PLACE: self._place}
        if self._is_idle:  # it holds this slot, so that Ray puts the trial elsewhere
            time.sleep(_IDLE_SECONDS)
            return nothing | {IDLE: True}
        try:
            runner = self._advance()
        except SupersededError:
            self._runner = None
            return nothing
        except StudyError as error:
            self._is_idle = True
            return nothing | {PROBLEM: str(error)}
        self.config = runner.trial.params  # Tune adds it to the result, and a builder may change it
        return nothing | result_of(runner.trial) | {HEAD: runner.committed.model_dump_json()}

    def _advance(self) -> TrialRunner:
        is_new = self._context is None
        self._context = self._context or WorkerContext(self._job)
        if self._runner is None:
            self._runner = TrialRunner(self._context, self._number, self._head)
            self._head = None
            # A step that trains nothing tells where a new actor is, and asks if time has run out.
            if is_new or self._context.config.search.time_limit:
                return self._runner
        self._runner.step()
        if self._runner.has_raised:  # Tune starts a new actor, which reports the failure
            exit_actor()
        return self._runner


def _place() -> str:
    """The node's id tells apart nodes that share a host."""
    node = f"{socket.gethostname()} (Ray id {ray.get_runtime_context().get_node_id()[:8]})"
    return f"{node}, GPU {cards}" if (cards := os.environ.get("CUDA_VISIBLE_DEVICES")) else node
