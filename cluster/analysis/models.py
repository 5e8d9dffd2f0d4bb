"""Turns a chosen trial back into a model, to score or export it. It runs in a child process."""

import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cluster.errors import StudyError
from cluster.runner.trial import restore
from cluster.runner.workshop import Job, Workshop
from cluster.store import checkpoints
from cluster.store.records import Trial, Winner
from trainables.repeats import places

_SAMPLE_IMAGES = 48


def score_winner(job: Job, trial: Trial, epoch: int) -> Winner:
    """The one use of the test split. The exported form is scored, so users get this figure."""
    from trainables.exported import predict

    workshop = Workshop(job)
    assert workshop.data
    cached, (data, *_) = workshop.data
    model = _model(workshop, trial, epoch)
    predicted = predict(model, data.validation.images)
    recorded = (last := trial.epochs[epoch - 1], (last.each or [last.metrics])[0])[1].get(
        "val_accuracy"
    )
    _require_faithful(recorded, predicted.argmax(axis=1) == data.validation.labels)
    wrong = np.flatnonzero(predicted.argmax(axis=1) != data.validation.labels)[:_SAMPLE_IMAGES]
    arrays: dict[str, Any] = {
        "validation_labels": data.validation.labels,
        "validation_probabilities": predicted,
        "mistaken_rows": wrong,
        "mistaken_images": data.validation.take(wrong),
    }
    accuracy = None
    if cached.test_images:
        test = cached.part("test")
        classes = predict(model, test.images).argmax(axis=1)
        arrays |= {"test_labels": test.labels, "test_classes": classes}
        accuracy = float(np.mean(classes == test.labels))
    np.savez_compressed(content := io.BytesIO(), **arrays)
    winner = Winner(trial=trial.number, epoch=epoch, test_accuracy=accuracy)
    workshop.store.add_winner(trial, winner, content.getvalue())
    return winner


def _require_faithful(recorded: float | None, right: NDArray[np.bool_]) -> None:
    """A custom `fit` may feed the model in a way that the export does not."""
    # Going from 16 to 32 bits changes a few close calls.
    if recorded is not None and recorded - right.mean() > 0.05 + 3 / len(right):
        raise StudyError(
            f"its export has val_accuracy {right.mean():.4f}, against {recorded:.4f} in training; "
            "if fit prepares the images, move that into the model"
        )


def export(job: Job, trial: Trial, epoch: int, target: Path) -> None:
    workshop = Workshop(job)
    if workshop.config.trainable:
        with _checkpoint(workshop, trial, epoch) as directory:
            shutil.copytree(directory, target)
    else:
        _model(workshop, trial, epoch).save(target)


def _model(workshop: Workshop, trial: Trial, epoch: int) -> Any:
    from trainables.exported import assemble
    from trainables.exported import restore as restore_model

    assert workshop.run.data
    with _checkpoint(workshop, trial, epoch) as directory:
        recipe = workshop.recipe(trial, workshop.choices(trial))
        shape = workshop.run.data.shape
        return assemble(
            *restore_model(recipe, shape, directory, workshop.config.seed), recipe.values, shape
        )


@contextmanager
def _checkpoint(workshop: Workshop, trial: Trial, epoch: int) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        (directory := Path(scratch, "checkpoint")).mkdir()
        if not checkpoints.unpack(workshop.store, trial, epoch, directory):
            try:
                workshop.set_up()
            except StudyError as error:
                raise StudyError(
                    f"trial {trial.number} has no intact checkpoint, and training it again "
                    f"failed {error}"
                ) from error
            trainable = workshop.trainables(trial, workshop.choices(trial))
            restore(workshop, trainable, trial, epoch)
            trainable.save(directory)
        yield places(directory, workshop.config.trainings)[0]
