"""Writes a chosen trial's model, after any further training. It runs in a child process."""

import math
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cluster.errors import StudyError
from cluster.store.records import Trial
from cluster.worker import stored_models
from cluster.worker.context import Job, WorkerContext
from trainables.errors import FitEndedError, NotResumableError
from trainables.protocol import TrialContext
from trainables.training import metrics
from trainables.training.repeats import seed_of

PROGRESS = "tunefleet-epoch "


@dataclass(frozen=True)
class ExportRequest:
    trial: Trial
    epoch: int
    target: Path
    saved_model: bool = False
    refit: int = 0  # epochs from the start, on the training and validation images
    more: int = 0  # epochs after `epoch`


@dataclass
class ExportResult:
    epoch: int
    metrics: dict[str, float | None] = field(default_factory=dict)
    test_accuracy: float | None = None
    summary: str = ""
    custom_objects: list[str] = field(default_factory=list)  # the names that loading it needs


def export(job: Job, order: ExportRequest) -> ExportResult:
    context = WorkerContext(job)
    if not (order.refit or order.more):
        made = ExportResult(order.epoch, order.trial.epochs[order.epoch - 1].of_export)
        with stored_models.checkpoint(context, order.trial, order.epoch) as directory:
            return _write(context, order, directory, made)
    context.set_up()
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch, "trained")
        made = (_refit if order.refit else _train_further)(context, order, directory)
        return _write(context, order, directory, made)


def _write(
    context: WorkerContext, order: ExportRequest, directory: Path, made: ExportResult
) -> ExportResult:
    if context.config.trainable:
        shutil.copytree(directory, order.target)
        return made
    from trainables.export import files
    from trainables.export.assembly import predict

    assembled = stored_models.assembled(context, order.trial, directory)
    model, lines = assembled.model, list[str]()
    assembled.inner.summary(print_fn=lambda text, **options: lines.append(text), line_length=90)
    made.summary = "\n".join(lines).rstrip()
    if order.saved_model:
        reloaded = files.write_saved_model(model, order.target)
    else:
        reloaded, made.custom_objects = files.write_keras(model, order.target, context.user_files)
    stored_models.require_faithful(context, assembled, reloaded, directory, made.metrics)
    if (order.refit or order.more) and context.data and context.data[0].test_images:
        test = context.data[0].part("test")
        made.test_accuracy = float(np.mean(predict(model, test.images).argmax(1) == test.labels))
    return made


def _trainable(context: WorkerContext, trial: Trial, epochs: int, pooled: bool) -> Any:
    """Its schedule, if it has one, spans these epochs."""
    data = context.data[1][0] if context.data else None
    seed = seed_of(context.config.seed, trial.first_repeat)
    training = TrialContext(seed, epochs, data.pooled() if data and pooled else data)
    return context.trainable(trial, context.choices(trial), training)


def _epochs(context: WorkerContext, trainable: Any, numbers: range) -> Iterator[ExportResult]:
    """Fewer, if the user's `fit` ends by itself."""
    for epoch in numbers:
        try:
            reported = trainable.train_epoch(epoch)
        except FitEndedError:
            return
        required = not context.run.findings.traits.objective_at_end
        found = metrics.for_the_record(reported, context.config.objective.metric, required)
        if found.get("loss", 0) is None:
            raise StudyError(f"training diverged in epoch {epoch}, so nothing was written")
        print(f"\n{PROGRESS}{epoch}", flush=True)
        yield ExportResult(epoch, found)


def _refit(context: WorkerContext, order: ExportRequest, directory: Path) -> ExportResult:
    trainable = _trainable(context, order.trial, order.refit, pooled=True)
    if context.config.model:
        trainable.guide = [epoch.metrics for epoch in order.trial.epochs]
    *_, last = _epochs(context, trainable, range(1, order.refit + 1))
    directory.mkdir()
    trainable.save(directory)
    # The validation images have been trained on, so their scores would flatter.
    flattered = ("val", context.config.objective.metric)
    kept = {
        k: v
        for k, v in last.metrics.items()
        if k in ("loss", "accuracy") or not k.startswith(flattered)
    }
    return ExportResult(last.epoch, kept)


def _train_further(context: WorkerContext, order: ExportRequest, directory: Path) -> ExportResult:
    objective, last = context.config.objective, order.epoch + order.more
    trainable, first = _trainable(context, order.trial, last, pooled=False), order.epoch + 1
    with stored_models.checkpoint(context, order.trial, order.epoch) as start:
        try:
            trainable.load(start)
            if getattr(trainable, "has_ended", False):
                raise NotResumableError("its fit has ended")
        except NotResumableError:
            trainable, first = _trainable(context, order.trial, last, pooled=False), 1
    best, made, reached = -math.inf, None, 0
    for latest in _epochs(context, trainable, range(first, last + 1)):
        value, reached = latest.metrics.get(objective.metric), latest.epoch
        if reached > order.epoch and value is not None and objective.gain(value) > best:
            best, made = objective.gain(value), latest
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            trainable.save(directory)
    if reached <= order.epoch:
        raise StudyError(f"this trial's fit has no epoch after epoch {order.epoch}")
    if made is None:
        raise StudyError(f"{objective.metric} was not finite in any further epoch")
    return made
