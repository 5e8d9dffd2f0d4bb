"""Writes a chosen trial's model, after any further training. It runs in a child process."""

import math
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cluster.analysis import models
from cluster.errors import StudyError
from cluster.runner.workshop import Job, Workshop
from cluster.store.records import Trial
from trainables import metrics
from trainables.errors import FitEndedError, NotResumableError
from trainables.protocol import TrialContext
from trainables.repeats import seed_of

PROGRESS = "tunefleet-epoch "


@dataclass(frozen=True)
class Order:
    trial: Trial
    epoch: int
    target: Path
    saved_model: bool = False
    refit: int = 0  # epochs from the start, on the training and validation images
    more: int = 0  # epochs after `epoch`


@dataclass
class Made:
    epoch: int
    metrics: dict[str, float | None] = field(default_factory=dict)
    test_accuracy: float | None = None
    summary: str = ""
    custom_objects: list[str] = field(default_factory=list)  # the names that loading it needs


def export(job: Job, order: Order) -> Made:
    workshop = Workshop(job)
    if not (order.refit or order.more):
        made = Made(order.epoch, order.trial.epochs[order.epoch - 1].of_export)
        with models.checkpoint(workshop, order.trial, order.epoch) as directory:
            return _write(workshop, order, directory, made)
    workshop.set_up()
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch, "trained")
        made = (_refit if order.refit else _train_further)(workshop, order, directory)
        return _write(workshop, order, directory, made)


def _write(workshop: Workshop, order: Order, directory: Path, made: Made) -> Made:
    if workshop.config.trainable:
        shutil.copytree(directory, order.target)
        return made
    from trainables import export_files
    from trainables.exported import predict

    assembled = models.assembled(workshop, order.trial, directory)
    model, lines = assembled.model, list[str]()
    assembled.inner.summary(print_fn=lambda text, **options: lines.append(text), line_length=90)
    made.summary = "\n".join(lines).rstrip()
    if order.saved_model:
        reloaded = export_files.write_saved_model(model, order.target)
    else:
        reloaded, made.custom_objects = export_files.write_keras(
            model, order.target, workshop.user_files
        )
    models.require_faithful(workshop, assembled, reloaded, directory, made.metrics)
    if (order.refit or order.more) and workshop.data and workshop.data[0].test_images:
        test = workshop.data[0].part("test")
        made.test_accuracy = float(np.mean(predict(model, test.images).argmax(1) == test.labels))
    return made


def _trainable(workshop: Workshop, trial: Trial, epochs: int, pooled: bool) -> Any:
    """Its schedule, if it has one, spans these epochs."""
    data = workshop.data[1][0] if workshop.data else None
    seed = seed_of(workshop.config.seed, trial.first_repeat)
    context = TrialContext(seed, epochs, data.pooled() if data and pooled else data)
    return workshop.trainable(trial, workshop.choices(trial), context)


def _epochs(workshop: Workshop, trainable: Any, numbers: range) -> Iterator[Made]:
    """Fewer, if the user's `fit` ends by itself."""
    for epoch in numbers:
        try:
            reported = trainable.train_epoch(epoch)
        except FitEndedError:
            return
        required = not workshop.run.findings.traits.objective_at_end
        found = metrics.for_the_record(reported, workshop.config.objective.metric, required)
        if found.get("loss", 0) is None:
            raise StudyError(f"training diverged in epoch {epoch}, so nothing was written")
        print(f"\n{PROGRESS}{epoch}", flush=True)
        yield Made(epoch, found)


def _refit(workshop: Workshop, order: Order, directory: Path) -> Made:
    trainable = _trainable(workshop, order.trial, order.refit, pooled=True)
    if workshop.config.model:
        trainable.guide = [epoch.metrics for epoch in order.trial.epochs]
    *_, last = _epochs(workshop, trainable, range(1, order.refit + 1))
    directory.mkdir()
    trainable.save(directory)
    # The validation images have been trained on, so their scores would flatter.
    flattered = ("val", workshop.config.objective.metric)
    kept = {
        k: v
        for k, v in last.metrics.items()
        if k in ("loss", "accuracy") or not k.startswith(flattered)
    }
    return Made(last.epoch, kept)


def _train_further(workshop: Workshop, order: Order, directory: Path) -> Made:
    objective, last = workshop.config.objective, order.epoch + order.more
    trainable, first = _trainable(workshop, order.trial, last, pooled=False), order.epoch + 1
    with models.checkpoint(workshop, order.trial, order.epoch) as start:
        try:
            trainable.load(start)
            if getattr(trainable, "has_ended", False):
                raise NotResumableError("its fit has ended")
        except NotResumableError:
            trainable, first = _trainable(workshop, order.trial, last, pooled=False), 1
    best, made, reached = -math.inf, None, 0
    for latest in _epochs(workshop, trainable, range(first, last + 1)):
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
