"""Chooses a trial, and has its model written with a description beside it."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from cluster import processes
from cluster.analysis import confirmation
from cluster.analysis.evidence import Evidence
from cluster.analysis.ranking import Result
from cluster.errors import StudyError
from cluster.store.directory import Store
from cluster.store.records import Run, Trial
from cluster.study.deciding import destinations
from cluster.study.deciding.destinations import Location
from cluster.study.deciding.outputs import scored_evidence
from cluster.study.observer import Observer
from cluster.study.planning import changes, machine
from cluster.worker.context import Job
from cluster.worker.exporting import PROGRESS, ExportRequest, ExportResult
from trainables.credentials import without_login
from trainables.errors import ExportError, InputError
from trainables.hardware import thread_limits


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
    is_folder = saved_model or not config.model
    if (Path(output).suffix == ".keras") == is_folder and config.model:
        rule = "a SavedModel is a folder, so its name must not" if is_folder else "its name must"
        raise InputError(f"{output}: {rule} end in .keras (see --format)")
    target = destinations.require_free(output, force, is_folder)
    beside = Path(f"{target if is_folder else target.with_suffix('')}.json")
    destinations.require_free(beside, force)
    store, run, trial = _chosen(evidence, rank, observer)
    best = trial.best_epoch(config.objective) or 0
    anew, more = (epochs or best) if refit else 0, more_epochs or 0
    env, gpus = thread_limits(config.resources.cpus) | {"CUDA_VISIBLE_DEVICES": ""}, 0.0
    if anew or more:
        changes.require_same_data(evidence.run, config, observer)
        shares = machine.share_out(config, run.shape)
        env, gpus = shares.slots()[0], shares.gpus

    def follow(line: str) -> None:
        if line.startswith(PROGRESS):
            observer.working("training", int(line.split()[1]) - best * bool(more), anew or more)

    try:
        with destinations.staged(target) as path:
            made: ExportResult = processes.call(
                "cluster.worker.exporting:export",
                Job(store.files.location, run.number, config.data_path, gpus),
                ExportRequest(trial, best, path, saved_model, anew, more),
                env=env,
                log=follow,
            )
    except ExportError as error:
        raise StudyError(f"nothing was written: {error}") from error
    if not (anew or more) and (examined := store.winner(trial, best)):
        made.test_accuracy = examined.test_accuracy
    number = trial.known_as
    result = Result.of(next(t for t in evidence.scored if t.number == number), config.objective)
    about = _about(evidence, result, made, "refit" if anew else "continued" if more else "search")
    if more and (now := made.metrics[config.objective.metric]) is not None:
        first = trial.epochs[best - 1].of_export
        if config.objective.gain(now) < config.objective.gain(first[config.objective.metric] or 0):
            observer.warn(f"no further epoch beat epoch {best}; the plain export is the better one")
    text = json.dumps(about, indent=2, ensure_ascii=False)
    return Exported(
        result, destinations.write(beside, f"{text}\n".encode(), True), about, made.summary
    )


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
            saved_model and not config.model,
            "a trainable is exported as its checkpoint; drop --format",
        ),
    ):
        if wrong:
            raise InputError(message)


def _chosen(evidence: Evidence, rank: int, observer: Observer) -> tuple[Store, Run, Trial]:
    """The confirmed trials come first, in their confirmed order."""
    order, confirmed = [], evidence.confirmed
    if confirmed:
        order = [(confirmed.store, confirmed.run, trial) for trial in confirmed.champions]
    elif confirmation.store_of(evidence.store).exists():
        observer.warn(
            "the confirmation is unfinished or lacks the present leader, so it is not used"
        )
    taken = {trial.origin for *_, trial in order}
    order += [(evidence.store, evidence.run, t) for t in evidence.scored if t.number not in taken]
    if not 1 <= rank <= len(order):
        raise InputError(f"--rank is {rank}, but it must be from 1 to {len(order)}")
    return order[rank - 1]


def _about(evidence: Evidence, result: Result, made: ExportResult, training: str) -> dict[str, Any]:
    config, data = evidence.run.config, evidence.run.data
    standings = evidence.confirmed.standings if evidence.confirmed else []
    confirmed = next((asdict(c) for c in standings if c.trial == result.trial), None)
    return {
        "study": without_login(str(evidence.store.files.local or evidence.store.files.location)),
        "trial": result.trial,
        "params": result.params,
        "input_shape": list(data.shape.image) if data else None,
        "class_names": list(data.shape.class_names) if data else None,
        "custom_objects": made.custom_objects,
        "objective": config.objective.model_dump(),
        "score": result.score,
        "spread": result.spread,
        "confirmed": confirmed and {key: confirmed[key] for key in ("scores", "mean", "margin")},
        "training": training,
        "epoch": made.epoch,
        "metrics": made.metrics,
        "test_accuracy": made.test_accuracy,
    }
