"""Starts the chief's and the workers' processes. This module itself does not load keras-tuner."""

import math
import secrets
import socket
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cluster.backends.keras_tuner.endpoint import Endpoint
from cluster.errors import StudyError
from cluster.processes import Child, DiedError, Log, start, start_early
from cluster.worker.context import Job

_MOST_FALSE_STARTS = 10
_CHIEF = "cluster.backends.keras_tuner.chief:search"
_WORKER = "cluster.backends.keras_tuner.worker:work"
_NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


class NoChiefError(StudyError):
    pass


@dataclass(frozen=True)
class Assignment:
    """What a machine's workers need in order to join a chief."""

    job: Job  # its run is whichever the chief names
    endpoint: Endpoint
    name: str = "tuner"
    wait: float = math.inf


def place_of(tuner_id: str) -> str:
    """The workers of one command that share a GPU, or have none, are taken to fail alike."""
    return tuner_id.rpartition("#")[0]


def launch_chief(job: Job, endpoint: Endpoint, env: Mapping[str, str], log: Log) -> Child:
    return start(_CHIEF, {**env, **_NO_GPU}, log, keras=True).call(job, endpoint)


def warm_up(slots: Sequence[Mapping[str, str]]) -> None:
    start_early(_CHIEF, {**slots[0], **_NO_GPU}, keras=True)
    for env in slots:
        start_early(_WORKER, env, keras=True)


class Workers:
    """Keeps a worker process alive in each slot. Each slot has an environment of its own."""

    def __init__(
        self, assignment: Assignment, slots: Sequence[Mapping[str, str]], log: Log
    ) -> None:
        self._assignment, self._slots, self._log = assignment, slots, log
        # A restarted worker keeps its name, which tells the chief at once that the old one died.
        self._prefix = f"{assignment.name}@{socket.gethostname()}-{secrets.token_hex(3)}"
        self._false_starts: Counter[int] = Counter()
        self._is_over = False
        self._children = {slot: self._start(slot) for slot in range(len(slots))}

    def tend(self) -> bool:
        """Replace workers that have died. False once the chief has dismissed them all."""
        for slot, child in list(self._children.items()):
            if not child.done():
                continue
            with child:
                try:
                    dismissed = child.result()
                    self._is_over |= dismissed
                except DiedError as error:
                    self._log(f"worker {slot} is replaced: {error}\n")
                    dismissed = False
                    # A death in training is counted by the chief, which never hears of these.
                    self._false_starts[slot] = (self._false_starts[slot] + 1) * error.while_loading
                    if self._false_starts[slot] >= _MOST_FALSE_STARTS:
                        raise
                except StudyError as error:
                    self._log(f"worker {slot} has ended: {error}\n")
                    dismissed = True
                    if len(self._children) == 1 and not self._is_over:  # no other can carry on
                        raise
            del self._children[slot]
            if not dismissed:
                self._children[slot] = self._start(slot)
        return bool(self._children)

    def close(self) -> None:
        for child in self._children.values():
            child.close()

    def _start(self, slot: int) -> Child:
        child = start(_WORKER, self._slots[slot], self._log, keras=True)
        cards = self._slots[slot].get("CUDA_VISIBLE_DEVICES")
        place = f"{self._prefix}, GPU {cards}" if cards else self._prefix
        return child.call(self._assignment, f"{place}#{slot}")


class LocalFleet:
    """A chief and its workers on this machine."""

    def __init__(self, job: Job, slots: Sequence[Mapping[str, str]], log: Log) -> None:
        endpoint = Endpoint.private()
        self._chief = launch_chief(job, endpoint, slots[0], log)
        self._workers = Workers(Assignment(job, endpoint), slots, log)
        self.scratch = self._chief.scratch

    def done(self, timeout: float = 0) -> bool:
        self._workers.tend()
        return self._chief.done(timeout)

    def result(self) -> None:
        self._chief.result()

    def close(self) -> None:
        self._chief.close()
        self._workers.close()
