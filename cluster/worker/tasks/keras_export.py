"""Writes a trial's Keras model, and shows that it gives what the trial gave."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cluster.worker.tasks.task import ExportRequest, ExportResult
from trainables.errors import InputError
from trainables.export import faithfulness, files
from trainables.export.assembly import Assembled, predict
from trainables.export.faithfulness import Predict
from trainables.training import metrics
from trainables.training.validation import Probe

if TYPE_CHECKING:
    from cluster.worker.context import WorkerContext


def write(
    context: WorkerContext, request: ExportRequest, made: Assembled, checkpoint: Path
) -> ExportResult:
    lines: list[str] = []
    made.inner.summary(print_fn=lambda text, **options: lines.append(text), line_length=90)
    custom_objects: list[str] = []
    if request.saved_model:
        reloaded = files.write_saved_model(made.model, request.target)
    else:
        reloaded, custom_objects = files.write_keras(made.model, request.target, context.user_files)
    recorded = (
        {} if context.run.is_refit else request.trial.epochs[request.epoch - 1].exported_metrics
    )
    require_faithful(context, made, reloaded, checkpoint, recorded)
    accuracy = None
    if request.scores_test_split and context.data and len(test := context.data.test):
        accuracy = float(np.mean(predict(made.model, test).argmax(axis=1) == test.labels))
    needs = ["tensorflow"] if request.saved_model else files.libraries(made.model)
    return ExportResult("\n".join(lines).rstrip(), custom_objects, accuracy, needs)


def require_faithful(
    context: WorkerContext,
    made: Assembled,
    exported: Predict,
    directory: Path,
    recorded: Mapping[str, float | None],
) -> None:
    """`exported` must give what the trial gave when it recorded these metrics and checkpoint."""
    run = context.run
    assert run.data
    if probe := Probe.load(directory):
        exact = run.findings.precision == "float32" and not run.gpus
        faithfulness.require_same_outputs(exported, probe, made.kind, exact)
    else:
        probe = _probe_without_outputs(context, made)
        faithfulness.require_same_outputs(exported, probe, "softmax", exact=True)
    accuracy = recorded.get(metrics.find("val_accuracy", recorded) or "")
    faithfulness.require_same_accuracy(accuracy, probe.accuracy, run.data.validation)


def _probe_without_outputs(context: WorkerContext, made: Assembled) -> Probe:
    """A checkpoint of format 1 keeps no outputs, so the model restored from it gives them."""
    try:
        assert context.data
        split = context.data.folds[0].validation
    except InputError:  # the data has gone
        assert context.run.data
        noise = np.random.default_rng(0).integers(
            0, 256, (16, *context.run.data.shape.image), np.uint8
        )
        return Probe(noise, made.model.predict_on_batch(noise.astype(np.float32)), math.nan)
    outputs, rows = predict(made.model, split), split.stratified_positions(32)
    return Probe(split.take(rows), outputs[rows], float(np.mean(outputs.argmax(1) == split.labels)))
