"""Scores the winner and looks inside it, once, at the end of a run. It runs in a child process."""

import io
from typing import Any

import numpy as np

from cluster.store.records import Layer, Trial, Winner
from cluster.worker.context import Job, WorkerContext
from cluster.worker.restoring import checkpoint
from cluster.worker.tasks.keras_task import KerasTask

_SAMPLE_IMAGES = 48


def score_winner(job: Job, trial: Trial, epoch: int) -> Winner:
    """The exported form is scored on the test split, so users get this figure."""
    from cluster.worker.tasks.keras_export import require_faithful
    from trainables.export import anatomy
    from trainables.export.assembly import predict

    context = WorkerContext(job)
    assert context.data and isinstance(context.task, KerasTask)
    data, test = context.data.folds[0], context.data.test
    with checkpoint(context, trial, epoch) as directory:
        made = context.task.assembled(context, trial, directory)
        recorded = trial.epochs[epoch - 1].exported_metrics
        require_faithful(context, made, model := made.model, directory, recorded)
    described = anatomy.describe(made.inner, made.encoding, data.validation)
    layers = [Layer(**layer) for layer in described]
    labels, predicted = data.validation.labels, predict(model, data.validation)
    right = predicted.argmax(axis=1) == labels
    wrong = np.flatnonzero(~right)
    wrong = wrong[:: max(1, len(wrong) // _SAMPLE_IMAGES)][:_SAMPLE_IMAGES]  # rows may be by class
    arrays: dict[str, Any] = {
        "validation_labels": labels,
        "validation_probabilities": predicted,
        "mistaken_rows": wrong,
        "mistaken_images": data.validation.take(wrong),
    }
    accuracy = None
    if len(test):
        classes = predict(model, test).argmax(axis=1)
        arrays |= {"test_labels": test.labels, "test_classes": classes}
        accuracy = float(np.mean(classes == test.labels))
    np.savez_compressed(content := io.BytesIO(), **arrays)
    losses = -np.log(np.maximum(predicted[np.arange(len(labels)), labels], 1e-7))
    winner = Winner(
        trial=trial.number,
        epoch=epoch,
        test_accuracy=accuracy,
        loss_noise=float(losses.std() / np.sqrt(len(losses) * data.folds)),
        layers=layers,
    )
    context.store.add_winner(trial, winner, content.getvalue())
    return winner
