"""Checkpoints: one zip file for a trial's state after an epoch."""

import io
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

from cluster.config.schema import Config, Objective
from cluster.store.directory import Store
from cluster.store.records import Trial


def name_of(trial: Trial, epoch: int) -> str:
    return f"checkpoints/{trial.number:05}-{epoch:04}-{trial.epochs[epoch - 1].attempt}.zip"


def pack(directory: Path) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", strict_timestamps=False) as archive:
        for path in sorted(directory.rglob("*")):
            archive.write(path, path.relative_to(directory))
    return content.getvalue()


def unpack(store: Store, trial: Trial, epoch: int, directory: Path) -> bool:
    """False if the checkpoint is missing or fails its checksums."""
    content = store.files.read(name_of(trial, epoch))
    if content is None:
        return False
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        intact = archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError):
        return False
    if intact:
        archive.extractall(directory)
    return intact


def useful(trial: Trial, objective: Objective) -> set[str]:
    """The best epoch's, to export, and while the trial may go on, the last epoch's."""
    trial = trial.but(status="paused") if trial.status == "failed" else trial  # it may be retried
    epochs = {trial.best_epoch(objective), None if trial.ended else len(trial.epochs)}
    return {name_of(trial, epoch) for epoch in epochs if epoch}


def discard(store: Store, before: Trial, after: Trial | None, objective: Objective) -> None:
    """Delete what a committed change has made useless; with no `after`, all of the trial's."""
    for name in useful(before, objective) - (useful(after, objective) if after else set()):
        store.files.delete(name)


def leaders(trials: Iterable[Trial], config: Config) -> list[Trial]:
    """The ended trials that keep a checkpoint."""
    ended = sorted((t for t in trials if t.ended), key=lambda t: t.standing(config.objective))
    return ended[: config.search.keep_checkpoints]


def sweep(store: Store, trials: list[Trial], config: Config) -> None:
    """Delete what kills have left behind. No worker may be running."""
    kept = [*leaders(trials, config), *(trial for trial in trials if trial.is_open)]
    wanted = {name for trial in kept for name in useful(trial, config.objective)}
    for name in (f"checkpoints/{name}" for name in store.files.names("checkpoints")):
        if name not in wanted and name.endswith((".zip", ".partial")):
            store.files.delete(name)
