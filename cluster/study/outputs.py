"""Takes results and models out of a study, live or ended."""

import os
import shutil
import tempfile
from pathlib import Path

from cluster import processes
from cluster.analysis.ranking import Result, leaderboard, ranked
from cluster.analysis.status import Status
from cluster.config.schema import Objective
from cluster.errors import StudyError
from cluster.runner.workshop import Job
from cluster.store.directory import Store
from trainables.errors import InputError
from trainables.hardware import thread_limits

Location = str | os.PathLike[str]


def results(study: Location, top: int | None = None) -> list[Result]:
    """The trials, best first."""
    return standings(study)[1][:top]


def status(study: Location) -> Status:
    return Status.of(Store(os.fspath(study)))


def standings(study: Location) -> tuple[Objective, list[Result]]:
    store = Store(os.fspath(study))
    run = store.require_run()
    return run.config.objective, leaderboard(store.trials(run.since).values(), run.config.objective)


def export(study: Location, output: Location, rank: int = 1, force: bool = False) -> Result:
    """Write a trial's model at its best epoch, or a custom trainable's checkpoint directory."""
    store, target = Store(os.fspath(study)), Path(output).expanduser()
    run = store.require_run()
    config = run.config
    order = ranked(store.trials(run.since).values(), config.objective)
    scored = [trial for trial in order if trial.has_score]
    if not scored:
        raise StudyError(f"{study} has no trial with a score, so there is nothing to export")
    if not 1 <= rank <= len(scored):
        raise InputError(f"--rank is {rank}, but it must be from 1 to {len(scored)}")
    if config.model and target.suffix != ".keras":
        raise InputError(f"{target}: the model's file name must end in .keras")
    if target.is_dir() and (config.model or any(target.iterdir())):
        raise InputError(f"{target} is a folder, and none is ever replaced; choose another name")
    if target.is_file() and not (force and config.model):
        raise InputError(
            f"{target} exists; choose another name{', or add --force' * bool(config.model)}"
        )
    trial, job = (
        scored[rank - 1],
        Job(store.files.location, run.number, config.data_path),
    )
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=".tunefleet-", dir=target.parent)).absolute()
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from error
    try:  # staged beside the target, so that a failure leaves no half-written model
        processes.call(
            "cluster.analysis.models:export",
            *(job, trial, trial.best_epoch(config.objective), staging / "model.keras"),
            env=thread_limits(config.resources.cpus),
            log=lambda line: None,
        )
        (staging / "model.keras").replace(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return Result.of(trial, config.objective)
