"""Turns a stored trial back into a model. It runs in a child process."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cluster.errors import StudyError
from cluster.store import checkpoints
from cluster.store.records import Trial
from cluster.worker.context import WorkerContext
from cluster.worker.restoring import restore
from trainables.errors import ExportError, InputError
from trainables.training import metrics
from trainables.training.repeats import places, seed_of

if TYPE_CHECKING:
    from trainables.export.assembly import Assembled
    from trainables.export.faithfulness import Predict
    from trainables.training.validation import Probe


def assembled(context: WorkerContext, trial: Trial, directory: Path) -> Assembled:
    from trainables.export import assembly

    assert context.run.data
    recipe = context.recipe(trial, context.choices(trial), imported_afresh=True)
    seed = seed_of(context.config.seed, trial.first_repeat)
    return assembly.assemble(recipe, context.run.data.shape, directory, seed)


def require_faithful(
    context: WorkerContext,
    made: Assembled,
    predict: Predict,
    directory: Path,
    recorded: Mapping[str, float | None],
) -> None:
    """`predict` must give what the trial gave when it recorded these metrics and checkpoint."""
    from trainables.export import faithfulness
    from trainables.training.validation import Probe

    run = context.run
    assert run.data
    if probe := Probe.load(directory):
        exact = run.findings.precision == "float32" and not run.gpus
        faithfulness.require_same_outputs(predict, probe, made.kind, exact)
    else:
        probe = _probe_without_outputs(context, made)
        faithfulness.require_same_outputs(predict, probe, "softmax", exact=True)
    accuracy = recorded.get(metrics.find("val_accuracy", recorded) or "")
    faithfulness.require_same_accuracy(accuracy, probe.accuracy, run.data.validation)


def _probe_without_outputs(context: WorkerContext, made: Assembled) -> Probe:
    """A checkpoint of format 1 keeps no outputs, so the model restored from it gives them."""
    from trainables.export.assembly import predict
    from trainables.training.validation import Probe

    try:
        assert context.data
        split = context.data[1][0].validation
    except InputError:  # the data has gone
        noise = np.random.default_rng(0).integers(
            0, 256, (16, *made.model.input_shape[1:]), np.uint8
        )
        return Probe(noise, predict(made.model, noise), math.nan)
    outputs, rows = predict(made.model, split.images), split.spread_over_classes(32)
    return Probe(split.take(rows), outputs[rows], float(np.mean(outputs.argmax(1) == split.labels)))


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
            trainables, difference = restore(context, trial, context.choices(trial), epoch)
            if difference:
                raise ExportError(
                    f"trial {trial.number} has no checkpoint, and {difference}. That happens on "
                    "other hardware, or with random numbers that the seed does not fix. Export it "
                    "with --refit, which claims none of its scores"
                )
            trainables.save(directory)
        yield places(directory, context.config.trainings)[0]
