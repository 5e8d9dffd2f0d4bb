"""Pauses and exports a rehearsal, which shows up state that a checkpoint or a file would lose."""

import tempfile
from pathlib import Path

from cluster.worker.tasks.rehearsal.training import RETRAINS, Rehearsal, train
from trainables.errors import ExportError, InputError, NotResumableError
from trainables.export import assembly, faithfulness, files
from trainables.training.validation import Probe


def pause_and_export(rehearsal: Rehearsal, warnings: list[str]) -> bool:
    """False if a pause changes the curve although the checkpoint loads."""
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = Path(scratch, "checkpoint")
        checkpoint.mkdir()
        try:
            unbroken = rehearsal.trainable()
            train(unbroken, 1, 1)
            unbroken.save(checkpoint)
            expected = train(unbroken, 2, 3)
        except Exception, SystemExit:
            return True  # these values do not train, which fails their own trials and no others
        _try_export(rehearsal, checkpoint, Path(scratch, "model.keras"), warnings)
        if not (expected and rehearsal.traits.resumable):
            return True
        resumed = rehearsal.trainable()
        try:
            resumed.load(checkpoint)
        except NotResumableError as error:  # which each trial will find out for itself
            warnings.append(f"{RETRAINS} {error}")
            return True
        if repr(train(resumed, 2, 3)) == repr(expected):  # as text, since NaN equals nothing
            return True
    cause = "it draws random numbers without a keras.random.SeedGenerator, or has hidden state"
    warnings.append(f"{RETRAINS} {cause}")
    return False


def _try_export(rehearsal: Rehearsal, checkpoint: Path, path: Path, warnings: list[str]) -> None:
    probe, exact = Probe.load(checkpoint), rehearsal.precision == "float32"
    assert probe
    try:
        made = assembly.assemble(rehearsal.setup().recipe, rehearsal.data.shape, checkpoint, 0)
        faithfulness.require_same_outputs(made.model, probe, made.kind, exact)
    except ExportError as error:
        raise InputError(f"model: no trial could be exported, since {error}") from error
    try:
        reloaded, _ = files.write_keras(made.model, path, rehearsal.explorer.files)
        faithfulness.require_same_outputs(reloaded, probe, made.kind, exact)
    except ExportError as error:  # a SavedModel may still work
        warnings.append(f"exporting a .keras file will fail: {error}")
