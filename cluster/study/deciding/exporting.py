"""Chooses a trial, and has its model written with a description beside it."""

import json
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from cluster import processes
from cluster.analysis import confirmation
from cluster.analysis.diagnoses import no_better_than_guessing
from cluster.analysis.evidence import Evidence
from cluster.analysis.leaderboard import Result
from cluster.config.schema import Config
from cluster.errors import StudyError
from cluster.study.deciding import destinations
from cluster.study.deciding.destinations import Location
from cluster.study.deciding.further_training import StoredTrial, trained_further
from cluster.study.deciding.outputs import scored_evidence
from cluster.study.observer import Observer
from cluster.study.planning import changes
from cluster.worker.context import Job
from cluster.worker.tasks.table import task_of
from cluster.worker.tasks.task import ExportRequest, ExportResult
from trainables.credentials import without_login
from trainables.errors import ExportError, InputError
from trainables.hardware import thread_limits

_EXPORTER = "cluster.worker.exporting:export"


@dataclass(frozen=True)
class Exported:
    result: Result  # the chosen trial, as the search left it
    description: Path  # the JSON file
    about: dict[str, Any]  # what that holds
    summary: str  # of the model's layers


def export(
    study: Location,
    output: Location,
    rank: int = 1,
    force: bool = False,
    *,
    saved_model: bool = False,
    refit: bool = False,
    epochs: int | None = None,
    more_epochs: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    observer: Observer | None = None,
) -> Exported:
    """Write a trial's model at its best epoch, or a custom trainable's checkpoint directory."""
    evidence, observer = scored_evidence(study), observer or Observer()
    config = changes.relocated(evidence.run, overrides)
    _require_sense(evidence, saved_model, refit, epochs, more_epochs)
    is_model = evidence.task.is_keras_model
    is_folder = saved_model or not is_model
    if is_model and (Path(output).suffix == ".keras") == is_folder:
        rule = "a SavedModel is a folder, so its name must not" if is_folder else "its name must"
        raise InputError(f"{output}: {rule} end in .keras (see --format)")
    target = destinations.require_free(output, force, is_folder)
    beside = Path(f"{target if is_folder else target.with_suffix('')}.json")
    destinations.require_free(beside, force)
    chosen = _chosen(evidence, rank, observer)
    training = "refit" if refit else "continued" if more_epochs else "search"
    source: AbstractContextManager[StoredTrial] = nullcontext(chosen)
    if training != "search":
        changes.require_same_data(evidence.run, config, observer)
        count = more_epochs or epochs or chosen.best_epoch
        source = trained_further(chosen, config, refit, count, observer)
    try:
        with processes.process_pool(), source as exported:  # to import Keras once
            made = _write(exported, config, target, saved_model)
    except ExportError as error:
        raise StudyError(f"nothing was written: {error}") from error
    if training == "search" and (examined := chosen.store.winner(chosen.trial, chosen.best_epoch)):
        made = replace(made, test_accuracy=examined.test_accuracy)
    if more_epochs and _gain(exported) < _gain(chosen):
        observer.warn(
            f"no further epoch beat epoch {chosen.best_epoch}; the plain export is the better one"
        )
    # A refit has trained on the validation images, so only the search's scores can tell.
    if guessing := no_better_than_guessing(evidence, (chosen if refit else exported).trial):
        observer.warn(str(guessing))
    searched = next(
        trial for trial in evidence.scored if trial.number == chosen.trial.original_number
    )
    result = Result.of(searched, evidence.run.ranking)
    about = _about(evidence, result, exported, made, training)
    text = json.dumps(about, indent=2, ensure_ascii=False)
    return Exported(
        result, destinations.write(beside, f"{text}\n".encode(), True), about, made.summary
    )


def _write(exported: StoredTrial, config: Config, target: Path, saved_model: bool) -> ExportResult:
    run, trial = exported.run, exported.trial
    job = Job(exported.store.files.location, run.number, config.data_path)
    env = thread_limits(config.resources.cpus) | {"CUDA_VISIBLE_DEVICES": ""}
    with destinations.staged(target) as path:
        request = ExportRequest(trial, exported.best_epoch, path, saved_model, bool(run.further))
        keras = task_of(config).is_keras_model
        made: ExportResult = processes.call(
            _EXPORTER, job, request, env=env, log=lambda line: None, keras=keras
        )
    return made


def _metrics(exported: StoredTrial) -> dict[str, float | None]:
    metrics = exported.trial.epochs[exported.best_epoch - 1].exported_metrics
    if not exported.run.is_refit:
        return metrics
    # The validation images have been trained on, so their scores would flatter.
    flattered = {name for name in metrics if name.startswith("val")}
    flattered |= {exported.run.config.objective.metric} - {"loss", "accuracy"}
    return {name: value for name, value in metrics.items() if name not in flattered}


def _gain(exported: StoredTrial) -> float:
    objective = exported.run.config.objective
    return objective.gain(_metrics(exported)[objective.metric] or 0)


def _require_sense(
    evidence: Evidence, saved_model: bool, refit: bool, epochs: int | None, more: int | None
) -> None:
    config = evidence.run.config
    for wrong, message in (
        (epochs is not None and not refit, "--epochs goes with --refit; or use --more-epochs"),
        (refit and more is not None, "give --refit or --more-epochs, not both"),
        (
            any(n is not None and not 1 <= n <= 10_000 for n in (epochs, more)),
            "give from 1 to 10,000 epochs",
        ),
        (
            refit and not config.data,
            "--refit adds the validation images, but the study has no data",
        ),
        (
            saved_model and not evidence.task.is_keras_model,
            "a trainable is exported as its checkpoint; drop --format",
        ),
    ):
        if wrong:
            raise InputError(message)


def _chosen(evidence: Evidence, rank: int, observer: Observer) -> StoredTrial:
    """The confirmed trials come first, in their confirmed order."""
    order, confirmed = [], evidence.confirmed
    if confirmed:
        order = [(confirmed.store, confirmed.run, trial) for trial in confirmed.best_seeds]
    elif confirmation.store_of(evidence.store).exists():
        observer.warn(
            "the confirmation is unfinished or lacks the present leader, so it is not used"
        )
    taken = {trial.origin for *_, trial in order}
    order += [(evidence.store, evidence.run, t) for t in evidence.scored if t.number not in taken]
    if not 1 <= rank <= len(order):
        raise InputError(f"--rank is {rank}, but it must be from 1 to {len(order)}")
    return StoredTrial(*order[rank - 1])


def _about(
    evidence: Evidence, result: Result, exported: StoredTrial, made: ExportResult, training: str
) -> dict[str, Any]:
    config, data = evidence.run.config, evidence.run.data
    standings = evidence.confirmed.standings if evidence.confirmed else []
    confirmed = next((asdict(c) for c in standings if c.trial == result.trial), None)
    return {
        "study": without_login(str(evidence.store.files.local or evidence.store.files.location)),
        "trial": result.trial,
        "params": result.params,
        "input_shape": list(data.shape.image) if data else None,
        "resize": config.resize,
        "bit_depth": data.bit_depth if data else None,
        "class_names": list(data.shape.class_names) if data else None,
        "custom_objects": made.custom_objects,
        "libraries": made.libraries,
        "objective": config.objective.model_dump(),
        "score": result.score,
        "spread": result.spread,
        "confirmed": confirmed and {key: confirmed[key] for key in ("scores", "mean", "margin")},
        "training": training,
        "epoch": exported.best_epoch,
        "metrics": _metrics(exported),
        "test_accuracy": made.test_accuracy,
    }
