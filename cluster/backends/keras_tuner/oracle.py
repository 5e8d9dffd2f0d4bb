"""A keras-tuner `Oracle` that lends trials to workers. It saves nothing: the store has the study.

A keras-tuner trial is one lease on a trial of ours. It carries our record as JSON, since
keras-tuner's protos reorder parameters and change their types.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

import keras_tuner
from keras_tuner.engine.trial import Trial, TrialStatus

from cluster.backends.coordinator import Coordinator
from cluster.backends.keras_tuner.launch import place_of
from cluster.errors import StudyError
from cluster.store import proof
from cluster.store.clock import clock
from cluster.store.directory import Store
from cluster.store.heads import Head
from cluster.store.records import Run

OBJECTIVE = keras_tuner.Objective("epochs", "max")  # keras-tuner wants one; scores are in the store
_ALONE_MINUTES = 30


@dataclass
class _Lease:
    trial: int
    tuner: str
    renewed: float


def _message(lease_id: str, status: str, **values: Any) -> Trial:
    hyperparameters = keras_tuner.HyperParameters()
    hyperparameters.values = values
    return Trial(hyperparameters, trial_id=lease_id, status=status)


class LeasingOracle(keras_tuner.Oracle):
    def __init__(self, coordinator: Coordinator, store: Store, run: Run) -> None:
        super().__init__(objective=OBJECTIVE)
        self._coordinator, self._run = coordinator, run
        self._store = store
        self._proven: set[str] = set()
        self._leases: dict[str, _Lease] = {}
        self._lease_ids = (f"{run.number}-{run.started}-{n}" for n in count())
        self._lock = threading.Lock()
        self._last_heard = clock().read()
        self.over = threading.Event()
        self.error: Exception | None = None

    def create_trial(self, tuner_id: str) -> Trial:
        self._last_heard = clock().read()
        with self._deciding():
            # A tuner that asks while it holds a lease has been restarted.
            self._revoke([key for key, lease in self._leases.items() if lease.tuner == tuner_id])
            place = place_of(tuner_id)
            if why := self._coordinator.blame.aside.get(place):
                return _message("", TrialStatus.RUNNING, problem=f"{place} is set aside: {why}")
            number = None if self.over.is_set() else self._coordinator.next_trial(place)
            if number is not None:
                key = next(self._lease_ids)
                self._leases[key] = _Lease(number, tuner_id, clock().read())
                head = self._coordinator.hand_over(number)
                values = {"trial": number, "run": self._run.number}
                text = head.model_dump_json() if head else ""
                return _message(key, TrialStatus.RUNNING, head=text, **values)
        return _message("", TrialStatus.STOPPED if self.over.is_set() else TrialStatus.IDLE)

    def get_trial(self, trial_id: str) -> Trial:
        """A heartbeat. It takes no lock, so slow storage cannot delay it."""
        if lease := self._leases.get(trial_id):
            lease.renewed = self._last_heard = clock().read()
        return _message(trial_id, TrialStatus.RUNNING if lease else TrialStatus.STOPPED)

    def update_trial(self, trial_id: str, metrics: Any, step: int = 0) -> Trial:
        """The answer says whether to train on.

        At step 0 nothing has trained yet. The worker has written a file to the study, which the
        chief must see to know that they share the storage. The trial's head follows its id,
        since the request has no other place for text.
        """
        trial_id, _, text = trial_id.partition(" ")
        lease = self._leases.get(trial_id)
        if lease and step:
            head = Head.model_validate_json(text)
            with self._deciding():
                if trial_id in self._leases and not self._coordinator.report(lease.trial, head):
                    del self._leases[trial_id]
        elif lease and lease.tuner not in self._proven:
            with self._deciding():
                proof.require(self._store, lease.tuner)
                self._proven.add(lease.tuner)
        return self.get_trial(trial_id)

    def end_trial(self, trial: Trial) -> None:
        if trial.trial_id not in self._leases:  # as is usual, and then no decision holds it up
            return
        with self._deciding():
            if lease := self._leases.pop(trial.trial_id, None):
                if problem := trial.hyperparameters.values.get("problem"):
                    self._coordinator.worker_broke(lease.trial, place_of(lease.tuner), problem)
                else:
                    self._coordinator.requeue(lease.trial)

    def expire_leases(self) -> None:
        with self._deciding():
            oldest = clock().read() - self._run.config.search.worker_timeout
            self._revoke([key for key, lease in self._leases.items() if lease.renewed < oldest])
            if not self._leases and clock().read() - self._last_heard > 60 * _ALONE_MINUTES:
                raise StudyError(
                    f"for {_ALONE_MINUTES} minutes no worker has asked for a trial; see their logs"
                )

    def _revoke(self, keys: list[str]) -> None:
        for key in keys:
            number = self._leases.pop(key).trial
            self._coordinator.worker_died(number)
            self._coordinator.requeue(number)

    @contextmanager
    def _deciding(self) -> Iterator[None]:
        """An error ends the search. Left to gRPC it would go to a worker, and the chief hang."""
        with self._lock:
            try:
                yield
                if self._coordinator.is_over():
                    self.over.set()
            except Exception as error:
                self.error = self.error or error
                self.over.set()
