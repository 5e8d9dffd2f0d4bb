"""Brings a trial back to its state after some epoch."""

from __future__ import annotations

import math
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from cluster.runner.workshop import Workshop
from cluster.store import checkpoints
from cluster.store.records import Trial
from trainables import metrics
from trainables.errors import NotResumableError
from trainables.repeats import Repeats

if TYPE_CHECKING:
    from cluster.runner.choices import Choices


def restore(
    workshop: Workshop, trial: Trial, choices: Choices | None, epoch: int
) -> tuple[Repeats, str | None]:
    """Epochs that no checkpoint covers are trained again. If they then differ, that is said."""
    trainable, why = workshop.trainables(trial, choices), "no intact checkpoint"
    try:
        start = _load_latest(workshop, trainable, trial, epoch)
    except NotResumableError as error:
        start, why = 0, str(error)
        trainable = workshop.trainables(trial, choices)
    each = None
    for missing in range(start + 1, epoch + 1):
        print(f"trial {trial.number}: {why}, so epoch {missing} is rebuilt", flush=True)
        each = trainable.train_epoch(missing)
    if start == epoch:
        return trainable, None
    if each is None:
        return trainable, f"trained again, it ended before epoch {epoch}"
    recorded, again = trial.epochs[epoch - 1].of_export, metrics.numbers(each[0])
    for name in (workshop.config.objective.metric, "val_loss", "loss"):
        was, now = recorded.get(name), again.get(name)
        if was is not None and now is not None and not math.isclose(was, now, rel_tol=1e-3):
            return (
                trainable,
                f"trained again, its {name} at epoch {epoch} is {now:.4g} and not {was:.4g}",
            )
    return trainable, None


def _load_latest(workshop: Workshop, trainable: Repeats, trial: Trial, epoch: int) -> int:
    """The epoch that was loaded, or 0."""
    if epoch and not workshop.run.findings.traits.resumable:
        raise NotResumableError("its state is not all in a checkpoint")
    best = trial.but(status="paused").best_epoch(workshop.config.objective) or 0
    for candidate in sorted({epoch, min(best, epoch)} - {0}, reverse=True):
        with tempfile.TemporaryDirectory() as directory:
            if checkpoints.unpack(workshop.store, trial, candidate, Path(directory)):
                trainable.load(Path(directory))
                return candidate
    return 0
