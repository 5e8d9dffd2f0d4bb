"""Turns a stored trial back into a model. It runs in a child process."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cluster.errors import StudyError
from cluster.runner.trial import restore
from cluster.runner.workshop import Workshop
from cluster.store import checkpoints
from cluster.store.records import Trial
from trainables.repeats import places


def assembled(workshop: Workshop, trial: Trial, directory: Path) -> tuple[Any, Any, Any]:
    """The model to export, the trial's own model within it, and the form of that one's input."""
    from trainables import exported

    assert workshop.run.data
    recipe, shape = workshop.recipe(trial, workshop.choices(trial)), workshop.run.data.shape
    inner, encoding = exported.restore(recipe, shape, directory, workshop.config.seed)
    return exported.assemble(inner, encoding, recipe.values, shape), inner, encoding


@contextmanager
def checkpoint(workshop: Workshop, trial: Trial, epoch: int) -> Iterator[Path]:
    """That of the trial's first repeat and fold."""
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
            trainables = workshop.trainables(trial, workshop.choices(trial))
            restore(workshop, trainables, trial, epoch)
            trainables.save(directory)
        yield places(directory, workshop.config.trainings)[0]
