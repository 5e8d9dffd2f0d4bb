"""Checkpoints: one zip file for a trial's state after an epoch."""

import io
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

from cluster.config.schema import Config
from cluster.store import shared_weights
from cluster.store.directory import Store
from cluster.store.ranking import Ranking
from cluster.store.records import Trial
from trainables.data import frozen_cache
from trainables.training.repeats import places

_MOST_BYTES_IN_MEMORY = 16 << 20  # a larger zip passes through a temporary file
_SHARED_NAME = re.compile(r"[0-9a-f]{64}\.npz")


def name_of(trial: Trial, epoch: int) -> str:
    return f"checkpoints/{trial.number:05}-{epoch:04}-{trial.epochs[epoch - 1].attempt}.zip"


def pack(directory: Path) -> IO[bytes]:
    """The zip, for `write`."""
    content = tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115
    with zipfile.ZipFile(content, "w", strict_timestamps=False) as archive:
        for path in sorted(directory.rglob("*")):
            archive.write(path, path.relative_to(directory))
    return content


def write(store: Store, trial: Trial, packed: IO[bytes]) -> None:
    """As the checkpoint of the trial's latest epoch."""
    with packed:
        shared_weights.upload(store, _weights_needed(zipfile.ZipFile(packed)))
        store.files.write_from(name_of(trial, len(trial.epochs)), packed)


def _weights_needed(archive: zipfile.ZipFile) -> set[str]:
    paths = map(PurePosixPath, archive.namelist())
    marks = (path.stem for path in paths if path.suffix == frozen_cache.NEEDS)
    return set(filter(_SHARED_NAME.fullmatch, marks))


def unpack(store: Store, trial: Trial, epoch: int, directory: Path) -> bool:
    """Extract a checkpoint into `directory`. False if it is missing or fails its checksums."""
    with tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY) as content:
        if not store.files.read_into(name_of(trial, epoch), content):
            return False
        try:
            archive = zipfile.ZipFile(content)
            intact = archive.testzip() is None
        except zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError:
            return False
        intact = intact and all(shared_weights.download(store, n) for n in _weights_needed(archive))
        if intact:
            archive.extractall(directory)
        return intact


def first_training(store: Store, trial: Trial, epoch: int) -> IO[bytes] | None:
    """A checkpoint of the trial's first repeat and fold alone; None if there is no intact one."""
    with tempfile.TemporaryDirectory() as scratch:
        if not unpack(store, trial, epoch, Path(scratch)):
            return None
        return pack(places(Path(scratch), max(1, len(trial.epochs[epoch - 1].each)))[0])


def needed(trial: Trial, ranking: Ranking) -> set[str]:
    """The checkpoints worth keeping: the best epoch's to export, and the last's to resume from."""
    if trial.status == "failed":  # it may be retried
        trial = trial.but(status="paused")
    epochs = [ranking.best_epoch(trial)]
    if not trial.ended:
        epochs.append(len(trial.epochs))
    return {name_of(trial, epoch) for epoch in epochs if epoch}


def discard(store: Store, before: Trial, after: Trial | None, ranking: Ranking) -> None:
    """Delete the checkpoints that `before` needed and `after` does not. None needs none."""
    still_useful = needed(after, ranking) if after else set()
    for name in needed(before, ranking) - still_useful:
        store.files.delete(name)


def leaders(trials: Iterable[Trial], config: Config) -> list[Trial]:
    """The ended trials that keep a checkpoint."""
    ended = Ranking(config.objective).best_first(trial for trial in trials if trial.ended)
    return ended[: config.search.keep_checkpoints]


def delete_orphans(store: Store, trials: list[Trial], config: Config) -> None:
    """Delete the checkpoints that killed processes left behind. Call it while no worker runs."""
    kept = [*leaders(trials, config), *(trial for trial in trials if trial.will_train)]
    wanted = {name for trial in kept for name in needed(trial, Ranking(config.objective))}
    for file in store.files.names("checkpoints"):
        name = f"checkpoints/{file}"
        if name not in wanted and name.endswith((".zip", ".partial")):
            store.files.delete(name)
    unneeded = shared_weights.frozen_weights(store)
    for name in wanted:
        if unneeded and (content := store.files.read(name)):
            with suppress(zipfile.BadZipFile):
                unneeded -= _weights_needed(zipfile.ZipFile(io.BytesIO(content)))
    shared_weights.delete(store, unneeded)
