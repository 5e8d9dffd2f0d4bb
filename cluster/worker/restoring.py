"""Brings a trial back to its state after some epoch."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from cluster.errors import StudyError
from cluster.store import checkpoints
from cluster.store.records import Trial
from cluster.worker.context import WorkerContext
from trainables.errors import ExportError, NotResumableError
from trainables.training import metrics
from trainables.training.repeats import Repeats, places

if TYPE_CHECKING:
    from cluster.worker.tasks.choices import Choices


def restore(
    context: WorkerContext, trial: Trial, choices: Choices | None, epoch: int
) -> tuple[Repeats, str | None]:
    """Epochs that no checkpoint covers are trained again. If they then differ, that is said."""
    trainable, why = context.trainables(trial, choices), "no intact checkpoint"
    try:
        start = _load_latest(context, trainable, trial, epoch)
    except NotResumableError as error:
        start, why = 0, str(error)
        trainable = context.trainables(trial, choices)
    each = None
    for missing in range(start + 1, epoch + 1):
        print(f"trial {trial.number}: {why}, so epoch {missing} is rebuilt", flush=True)
        each = trainable.train_epoch(missing)
    if start == epoch:
        return trainable, None
    if each is None:
        return trainable, f"trained again, it ended before epoch {epoch}"
    recorded, again = trial.epochs[epoch - 1].exported_metrics, metrics.numbers(each[0])
    for name in (context.config.objective.metric, "val_loss", "loss"):
        was, now = recorded.get(name), again.get(name)
        if was is not None and now is not None and not math.isclose(was, now, rel_tol=1e-3):
            return (
                trainable,
                f"trained again, its {name} at epoch {epoch} is {now:.4g} and not {was:.4g}",
            )
    return trainable, None


def _load_latest(context: WorkerContext, trainable: Repeats, trial: Trial, epoch: int) -> int:
    """The epoch that was loaded, or 0."""
    if epoch and not context.run.findings.traits.resumable:
        raise NotResumableError("its state is not all in a checkpoint")
    best = context.run.ranking.best_epoch(trial.but(status="paused")) or 0
    for candidate in sorted({epoch, min(best, epoch)} - {0}, reverse=True):
        with tempfile.TemporaryDirectory() as directory:
            if checkpoints.unpack(context.store, trial, candidate, Path(directory)):
                trainable.load(Path(directory))
                return candidate
    return 0


@contextmanager
def checkpoint(context: WorkerContext, trial: Trial, epoch: int) -> Iterator[Path]:
    """That of the trial's first repeat and fold."""
    with tempfile.TemporaryDirectory() as scratch:
        (directory := Path(scratch, "checkpoint")).mkdir()
        if not checkpoints.unpack(context.store, trial, epoch, directory):
            try:
                context.set_up()
            except StudyError as error:
                raise StudyError(
                    f"trial {trial.number} has no intact checkpoint, and training it again "
                    f"failed {error}"
                ) from error
            trainables, difference = restore(
                context, trial, context.task.choices(context.run, trial), epoch
            )
            if difference:
                raise ExportError(
                    f"trial {trial.number} has no checkpoint, and {difference}. That happens on "
                    "other hardware, or with random numbers that the seed does not fix. Export it "
                    "with --refit, which claims none of its scores"
                )
            trainables.save(directory)
        yield places(directory, context.run.trainings)[0]
