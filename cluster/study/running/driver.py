"""Starts a study or continues it, and sees the run to its end."""

import hashlib
import platform
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, Literal

from cluster.analysis.progress import Progress
from cluster.backends.keras_tuner.endpoint import Endpoint
from cluster.errors import StudyError, TrialsFailedError
from cluster.processes import process_pool, start, start_early
from cluster.store import checkpoints, images, shared_weights
from cluster.store.attempts import Attempt
from cluster.store.claim import claim, this_driver
from cluster.store.directory import Store
from cluster.store.journal import JournalReader
from cluster.store.records import Run, Trial, any_score
from cluster.study.observer import Observer
from cluster.study.planning import changes, machine
from cluster.study.planning.launchers import ChiefLauncher, Launcher, RayClusterLauncher, Running
from cluster.study.planning.plan import ConfigSource, Plan, make_plan, reading
from cluster.study.running.heartbeat import HeartbeatWriter
from cluster.study.running.outcome import Outcome
from cluster.study.running.overtime import OverdueError, Overtime
from cluster.study.running.run_log import RunLog
from cluster.worker.context import Job
from cluster.worker.data import study_data
from trainables.errors import ExportError, InputError
from trainables.hardware import thread_limits

_SCORER = "cluster.worker.scoring:score_winner"
_LIBRARIES = ("tunefleet", "tensorflow", "keras", "keras-tuner", "ray", "optuna", "numpy")


def run(
    config: ConfigSource,
    overrides: Mapping[str, Any] | None = None,
    observer: Observer | None = None,
    *,
    address: str | None = None,
    callbacks: Sequence[object] | None = None,
) -> Outcome:
    """Run the study, or continue it: on this machine, or on the Ray cluster at `address`.

    `callbacks` are instances of `ray.tune.Callback`. Copies of them run in Tune's process, and
    the attributes that can be pickled are copied back at the end.
    """
    callbacks = callbacks or []
    if not isinstance(callbacks, Sequence):
        raise InputError(f"callbacks: got {callbacks!r}, but it should be a list")
    launcher = RayClusterLauncher(address, callbacks) if address else Launcher(callbacks)
    return _drive(config, overrides, observer or Observer(), launcher)


def chief(
    config: ConfigSource,
    overrides: Mapping[str, Any] | None = None,
    observer: Observer | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
) -> Outcome:
    """Like `run`, but the trials are trained by whichever workers join."""
    overrides = {**(overrides or {}), "backend": "keras_tuner"}
    return _drive(
        config, overrides, observer or Observer(), ChiefLauncher(Endpoint(host, port, token))
    )


def _drive(
    source: ConfigSource,
    overrides: Mapping[str, Any] | None,
    observer: Observer,
    launcher: Launcher,
) -> Outcome:
    with reading(source, overrides) as config, process_pool():
        launcher.check_callbacks(config)
        store = Store(config.location)
        seen = store.last_run_number()
        plan = make_plan(config, launcher, observer, download=True)
        # Before the claim too, which needs to write.
        if outcome := _finished(store, plan, observer):
            return outcome
        with claim(store):
            # Meanwhile another driver may have come and gone, or scored its first trial.
            if store.last_run_number() != seen or _would_hide_scores(store, plan):
                plan = make_plan(config, launcher, observer, download=True)
            return (
                _finished(store, plan, observer) or Driver(store, plan, launcher, observer).drive()
            )


def _finished(store: Store, plan: Plan, observer: Observer) -> Outcome | None:
    """The outcome, if the study has all that the plan asks for."""
    last = plan.continues
    if not (last and changes.is_settled(store, last, plan.config)):
        return None
    outcome = Outcome.of(store, plan, store.trials(last.since))
    if outcome.awaits_test:
        return None
    observer.note(outcome.how_to_extend())
    return outcome


def _would_hide_scores(store: Store, plan: Plan) -> bool:
    last = None if plan.continues else store.last_run()
    return last is not None and any_score(store.trials(last.since).values())


def _leader(store: Store, run: Run, trials: list[Trial]) -> Trial | None:
    return next(iter(run.ranking.best_first(trials)), None)


class Driver:
    def __init__(
        self,
        store: Store,
        plan: Plan,
        launcher: Launcher,
        observer: Observer,
        given: Sequence[Trial] = (),
        choose_winner: Callable[[Store, Run, list[Trial]], Trial | None] = _leader,
    ) -> None:
        """`given` trials are added as they are, without the sampler."""
        self._launcher, self._choose_winner = launcher, choose_winner
        self._store, self._plan, self._observer = store, plan, observer
        config, number = plan.config, store.last_run_number() + 1
        self._run = Run(
            number=number,
            since=plan.continues.since if plan.continues else number,
            config=changes.for_the_store(config),
            trials=plan.trials,
            initial=plan.initial,
            findings=plan.findings,
            source={name: hashlib.sha256(text).hexdigest() for name, text in plan.source.items()},
            data=plan.data,
            workers=plan.shares.workers,
            gpus=plan.shares.gpus,
            **this_driver(store),
            versions={"python": platform.python_version()} | _versions(),
        )
        self._job = Job(config.location, number, config.data_path)
        store.create()
        store.add_run(self._run, plan.source)
        shared_weights.upload(store, (one.file for one in plan.findings.backbones.values()))
        for trial in given:
            store.add_trial(number, trial)
        self._log = RunLog(store.files, f"run-{number:04}")
        self._heartbeat = HeartbeatWriter(store, self._run, self._log)

    def drive(self) -> Outcome:
        ending: Literal["finished", "interrupted", "failed"] = "interrupted"
        try:
            with self._store.files.outlasting(self._observer.warn):
                outcome = self._outcome_of(self._search())
            ending = "finished"
            if outcome.out_of_time:
                self._observer.note(outcome.how_to_extend())
            return outcome
        except StudyError as error:
            ending = "failed"
            resumable = not isinstance(error, TrialsFailedError)
            advice = "No finished epoch is lost; the same command continues. " if resumable else ""
            raise StudyError(f"{error}\n{advice}The log is {self._log.location}") from error
        finally:
            with suppress(StudyError), closing(self._log):
                try:
                    if ending != "finished" and not self._heartbeat.displaced:
                        self._pause(self._trials(), lambda trial: trial.status == "running")
                finally:
                    self._heartbeat.stop(ending)

    def _outcome_of(self, trials: dict[int, Trial]) -> Outcome:
        checkpoints.delete_orphans(self._store, list(trials.values()), self._run.config)
        images.delete_shared_images(self._store)
        for trial in (trial for trial in trials.values() if trial.warning):
            self._observer.warn(
                f"trial {trial.original_number} could not resume from a checkpoint, and "
                f"{trial.warning}; its later epochs follow from that second training"
            )
        self._score_winner(trials)
        return Outcome.of(self._store, self._plan, trials)

    def _search(self) -> dict[int, Trial]:
        trials = self._trials()
        scoreless = not any_score(trials.values())

        def is_due(trial: Trial) -> bool:
            # With no score yet, any failure was most likely the machine's, and may be mended.
            retried = trial.status == "failed" and (trial.will_train or scoreless)
            return retried or trial.status == "running"

        trials |= self._pause(trials, is_due)
        self._observer.note(_heading(self._plan, len(trials)))
        progress = Progress(self._run, trials)

        overtime = Overtime()

        def watch(journal: JournalReader) -> None:
            self._observer.update(snapshot := progress.after_news(journal.news()))
            overtime.check(snapshot)

        try:
            with closing(self._launch()) as backend:
                is_local = self._plan.task.is_keras_model and not self._launcher.is_remote
                if is_local and machine.memory_slots() > self._run.workers:
                    start_early(_SCORER, _scorer_environment(), keras=True)
                journal = JournalReader(Path(backend.scratch), self._observer.warn)
                self._wait(backend, partial(watch, journal))
                self._observer.update(progress.after_news(journal.news()))  # its last warnings
        except OverdueError as overdue:
            self._observer.warn(str(overdue))
            self._pause(self._trials(), lambda trial: trial.status == "running")
        trials = self._trials()
        self._observer.update(progress.after(trials.values()))
        return trials

    def _trials(self) -> dict[int, Trial]:
        return self._store.trials(self._run.since)

    def _pause(self, trials: dict[int, Trial], due: Callable[[Trial], bool]) -> dict[int, Trial]:
        """A new attempt also shuts out any worker that is left from before."""
        blank: dict[str, Any] = {
            "status": "paused",
            "worker": None,
            "reason": None,
            "traceback": None,
            "provisional": False,
        }
        changed = {}
        for number in (number for number, trial in trials.items() if due(trial)):
            attempt = Attempt.take_over(self._store, self._run.number, number)
            attempt.begin(lambda trial: trial.but(**blank) if due(trial) else trial)
            changed[number] = attempt.trial
        return changed

    def _launch(self) -> Running:
        config, remote = self._plan.config, self._launcher.is_remote
        if remote and config.data and self._plan.data:
            cached = study_data(config.data, config.seed, self._plan.data).cached
            images.share_images(self._store, cached, self._observer.working)
        if self._launcher.note:
            self._observer.note(self._launcher.note)
        job = replace(self._job, gpus=self._plan.shares.gpus, uses_shared_images=remote)
        return self._launcher.launch(job, config, self._plan.shares, self._log)

    def _wait(self, running: Running, watch: Callable[[], None]) -> Any:
        pause = 0.25
        while not running.done(pause):
            began = time.monotonic()
            watch()
            self._heartbeat.check()
            pause = min(30, max(0.25, 20 * (time.monotonic() - began)))  # spare the cores
        return running.result()

    def _score_winner(self, trials: dict[int, Trial]) -> None:
        if not self._plan.task.is_keras_model:
            return
        best = self._choose_winner(self._store, self._run, list(trials.values()))
        epoch = best and self._run.ranking.best_epoch(best)
        if not (best and epoch) or self._store.winner(best, epoch):
            return
        self._observer.working("scoring the winner")
        try:
            with start(_SCORER, _scorer_environment(), self._log, keras=True) as scorer:
                self._wait(scorer.call(self._job, best, epoch), lambda: None)
        except (StudyError, ExportError) as error:
            self._heartbeat.check()
            self._observer.warn(f"the winner could not be scored: {error}")


def _scorer_environment() -> dict[str, str]:
    return thread_limits(machine.cores()) | {"CUDA_VISIBLE_DEVICES": ""}


def _versions() -> dict[str, str]:
    found = {}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):  # such as TensorFlow, under KERAS_BACKEND=jax
            found[name] = version(name)
    return found


def _heading(plan: Plan, existing: int) -> str:
    config, trials = plan.config, max(plan.trials, existing)
    verb = "continuing" if existing else "starting"
    precision = f", in {plan.findings.precision}" if plan.task.is_keras_model else ""
    return (
        f"{verb} {config.name}: {trials} trial{'s' * (trials > 1)} on {config.backend}{precision}"
    )
