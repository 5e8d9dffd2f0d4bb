"""A worker's process: a keras-tuner tuner whose trials go through our runner."""

import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count

import keras_tuner
from keras_tuner.engine.base_tuner import BaseTuner
from keras_tuner.engine.trial import Trial, TrialStatus

from cluster.backends.keras_tuner.launch import Assignment, NoChiefError
from cluster.backends.keras_tuner.oracle import OBJECTIVE
from cluster.backends.keras_tuner.transport import ChiefUnreachableError, Client
from cluster.errors import StudyError
from cluster.store import proof
from cluster.store.attempts import SupersededError
from cluster.store.heads import Head
from cluster.worker.context import WorkerContext
from cluster.worker.runner import TrialRunner


class _RestartError(keras_tuner.errors.FatalError):
    """A trial may have spoiled this process, or the chief has begun a run with other code."""


class _Tuner(BaseTuner):
    def __init__(self, assignment: Assignment, name: str) -> None:
        # keras-tuner's own directory is scratch. It is never the study's, and never overwritten.
        local_oracle = keras_tuner.Oracle(OBJECTIVE)  # BaseTuner needs one, but it is never asked
        super().__init__(local_oracle, directory=tempfile.mkdtemp())
        self.oracle = Client(local_oracle, assignment.endpoint)
        self.tuner_id = name
        self.last_answer = time.monotonic()
        self._job = assignment.job
        self._context: WorkerContext | None = None
        self._backoff, self._is_spoiled = 0.0, False

    def pre_create_trial(self) -> None:
        if self._is_spoiled:
            raise _RestartError
        if self._backoff:  # the chief has answered, with nothing to do
            self.last_answer = time.monotonic()
        time.sleep(self._backoff)  # keras-tuner's loop would ask again at full speed
        self._backoff = min(1.0, self._backoff * 1.5 + 0.02)

    def on_search_begin(self) -> None:
        self._backoff = 0.0

    def run_trial(self, trial: Trial) -> int:
        self._backoff = 0.0
        values = trial.hyperparameters.values
        if "problem" in values:  # the chief has set this worker aside
            return 0
        try:
            context = self._context_for(values["run"])
            with self._heartbeat(trial.trial_id, context.config.search.worker_timeout / 5):
                text = values.pop("head")
                head = Head.model_validate_json(text) if text else None
                runner = TrialRunner(context, values["trial"], head)
                # Step 0 offers the proof, and shows whether the lease has outlasted the set-up.
                for step in count():
                    epochs = {"epochs": len(runner.trial.epochs)}
                    report = f"{trial.trial_id} {runner.committed.model_dump_json()}"
                    trial.status = self.oracle.update_trial(report, epochs, step).status
                    self.last_answer = time.monotonic()
                    if trial.status != TrialStatus.RUNNING:
                        break
                    runner.step()
                    self._is_spoiled = runner.has_raised
        except SupersededError:
            pass
        except StudyError as error:
            values["problem"] = str(error)
        return 0

    def on_trial_end(self, trial: Trial) -> None:
        if trial.message:  # a fault of ours, which keras-tuner's loop has caught
            trial.hyperparameters.values["problem"] = trial.message
        try:
            self.oracle.end_trial(trial)
        finally:
            # Said here too, since a worker that lacks the storage cannot read of the study's end.
            if problem := trial.hyperparameters.values.get("problem"):
                raise StudyError(problem)

    def _context_for(self, run: int) -> WorkerContext:
        if self._context is None:
            self._context = WorkerContext(replace(self._job, run=run))
            proof.offer(self._context.store, self.tuner_id)
        if self._context.run.number != run:
            raise _RestartError
        return self._context

    @contextmanager
    def _heartbeat(self, lease: str, seconds: float) -> Iterator[None]:
        done = threading.Event()

        def beat() -> None:
            while not done.wait(seconds):
                with suppress(ChiefUnreachableError):
                    self.oracle.get_trial(lease)

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            done.set()


def work(assignment: Assignment, name: str) -> bool:
    """True when the chief has no more work; False if a fresh process should take over."""
    tuner, endpoint, wait = _Tuner(assignment, name), assignment.endpoint, assignment.wait
    while True:
        try:
            tuner.search()
        except _RestartError:
            return False
        except ChiefUnreachableError as error:
            if time.monotonic() - tuner.last_answer > wait:
                raise NoChiefError(
                    f"no chief answered at {endpoint.address} for {wait:g} s"
                ) from error
            time.sleep(0.2)
        else:
            return True
