"""Writes a chosen trial's model, after any further training. It runs in a child process."""

import math
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cluster.analysis import models
from cluster.errors import StudyError
from cluster.runner.workshop import Job, Workshop
from cluster.store.records import Trial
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
    from trainables.exported import predict

    model, inner, _ = models.assembled(workshop, order.trial, directory)
    lines: list[str] = []
    inner.summary(print_fn=lambda text, **options: lines.append(text), line_length=90)
    made.summary = "\n".join(lines).rstrip()
    if order.saved_model:
        model.export(str(order.target), format="tf_saved_model", verbose=False)
    else:
        model.save(order.target)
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


def _train(trainable: Any, epoch: int) -> dict[str, float | None]:
    metrics = {name: float(value) for name, value in trainable.train_epoch(epoch).items()}
    if not math.isfinite(metrics.get("loss", 0)):
        raise StudyError(f"training diverged in epoch {epoch}, so nothing was written")
    print(f"\n{PROGRESS}{epoch}", flush=True)
    return {name: value if math.isfinite(value) else None for name, value in metrics.items()}


def _refit(workshop: Workshop, order: Order, directory: Path) -> Made:
    trainable = _trainable(workshop, order.trial, order.refit, pooled=True)
    if workshop.config.model:
        trainable.guide = [epoch.metrics.get("val_loss") or 0 for epoch in order.trial.epochs]
    for epoch in range(1, order.refit + 1):
        metrics = _train(trainable, epoch)
    directory.mkdir()
    trainable.save(directory)
    # The validation images have been trained on, so their scores would flatter.
    return Made(order.refit, {k: v for k, v in metrics.items() if not k.startswith("val")})


def _train_further(workshop: Workshop, order: Order, directory: Path) -> Made:
    objective, last = workshop.config.objective, order.epoch + order.more
    with models.checkpoint(workshop, order.trial, order.epoch) as start:
        trainable = _trainable(workshop, order.trial, last, pooled=False)
        trainable.load(start)
    best, made = -math.inf, None
    for epoch in range(order.epoch + 1, last + 1):
        value = (metrics := _train(trainable, epoch)).get(objective.metric)
        if value is not None and objective.gain(value) > best:
            best, made = objective.gain(value), Made(epoch, metrics)
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            trainable.save(directory)
    if made is None:
        raise StudyError(f"{objective.metric} was not finite in any further epoch")
    return made
