"""Runs the rehearsals in turn, and gives what they have found."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product

from cluster.config.schema import Config
from cluster.config.space.builtin import errors_prefixed
from cluster.store.records import Findings
from cluster.worker.tasks.exploration import Explorer, has_schedule
from cluster.worker.tasks.rehearsal.calling_fit import settle_calls
from cluster.worker.tasks.rehearsal.class_weight import require_class_weight_applied
from cluster.worker.tasks.rehearsal.pause_and_export import pause_and_export
from cluster.worker.tasks.rehearsal.returned_objective import settle_objective
from cluster.worker.tasks.rehearsal.training import (
    RETRAINS,
    Rehearsal,
    train,
    uses_compiled_optimizer,
)
from trainables.builders import fit_arguments
from trainables.builders.fit_override import FitOverride
from trainables.data.splits import SearchData
from trainables.errors import InputError, SettingError
from trainables.training import metrics, mixing
from trainables.training.classifier import Classifier

_TRIED_BUILDS = 3


def rehearse(config: Config, explorer: Explorer, data: SearchData, precision: str) -> Findings:
    warnings: list[str] = []
    rehearsal, trained, reported = _first_that_trains(
        _candidates(config, explorer, data, precision)
    )
    if isinstance(trained, FitOverride):
        rehearsal = _settle_fit(rehearsal, trained, warnings)
    else:
        metrics.for_the_record(reported, config.objective.metric)  # refuses a missing objective
    if "plateau_patience" in config.space and "plateau_patience" not in explorer.declared:
        _require_plain_rate(explorer, trained)
    for name in config.space.keys() & mixing.NAMES - explorer.declared.keys():
        with errors_prefixed(f"space.{name}"):
            train(replace(rehearsal, loop={name: 1.0}).trainable(), 1, 1)
    if explorer.has_heads:
        _require_one_head(rehearsal.objective.metric, reported)
    builds = explorer.with_own_code(rehearsal.build, _TRIED_BUILDS)
    require_class_weight_applied(rehearsal, builds)
    resumes = [pause_and_export(replace(rehearsal, build=build), warnings) for build in builds]
    return Findings(
        precision=rehearsal.precision,
        traits=replace(rehearsal.traits, resumable=rehearsal.traits.resumable and all(resumes)),
        objective=None if rehearsal.objective == config.objective else rehearsal.objective,
        frozen_layers=_frozen_layers(trained),
        warnings=warnings,
    )


def _frozen_layers(trained: Classifier | FitOverride) -> str:
    engine = trained.stint.engine if isinstance(trained, FitOverride) else trained.engine
    if engine.features is None:
        return engine.not_shared and f"run in every epoch, since {engine.not_shared}"
    prefix = engine.features.prefix
    last = next(step.operation.name for step in reversed(prefix.steps) if step.weights)
    return f"run once, as far as {last}, and keep {4 * prefix.size / 1e3:,.1f} kB for each image"


def _candidates(
    config: Config, explorer: Explorer, data: SearchData, precision: str
) -> Iterator[Rehearsal]:
    """The precision is lowered only if the model works in it."""
    precisions = dict.fromkeys([precision, "float32" if config.precision == "auto" else precision])
    first = Rehearsal(
        config,
        explorer,
        explorer.working[0],
        explorer.sample,
        precision,
        explorer.traits,
        config.objective,
    )
    label_forms = ["by_loss"]  # but a metric may need a column, and a `fit` any form
    if explorer.overrides_fit:
        label_forms += ["one_hot", "integer"]
    label_forms.append("column")
    for option, build, labels in product(precisions, explorer.working[:_TRIED_BUILDS], label_forms):
        yield replace(first, precision=option, build=build).with_traits(labels=labels)
    if explorer.overrides_fit:  # which may cut a fixed number of images off, as in x[:-10000]
        for labels in label_forms:
            yield replace(first, data=replace(data, epochs_per_pass=1)).with_traits(labels=labels)


def _first_that_trains(
    candidates: Iterator[Rehearsal],
) -> tuple[Rehearsal, Classifier | FitOverride, Mapping[str, float]]:
    """With its trainable, and the metrics of its last epoch."""
    errors: list[BaseException] = []
    for rehearsal in candidates:
        try:
            trainable = rehearsal.trainable()
            curve = train(trainable, 1, None if isinstance(trainable, FitOverride) else 1)
            if isinstance(trainable, FitOverride) and not trainable.stint.has_changed_weights():
                raise InputError(
                    "fit does not train the model that it is given, which is the one that is "
                    "exported; to cross-validate, set data.folds"
                )
            return rehearsal, trainable, curve[-1]
        except SettingError as error:
            raise rehearsal.explorer.blame(error) from error
        except (Exception, SystemExit) as error:
            errors.append(error)
    raise rehearsal.explorer.blame(errors[0])


def _settle_fit(rehearsal: Rehearsal, trained: FitOverride, warnings: list[str]) -> Rehearsal:
    seen = trained.stint.observed
    if not seen.uses_keras_fit:
        with errors_prefixed("model"):
            fit_arguments.require_batch_size_used(trained.stint.recipe)
    if seen.reads_checkpoint:
        warnings.append(f"{RETRAINS} fit reads a ModelCheckpoint's file")
    rehearsal = rehearsal.with_traits(
        own_loop=not seen.uses_keras_fit, resumable=not seen.reads_checkpoint
    )
    return settle_calls(settle_objective(rehearsal, seen, warnings), seen, warnings)


def _require_plain_rate(explorer: Explorer, trained: Classifier | FitOverride) -> None:
    model = trained.stint.model if isinstance(trained, FitOverride) else trained.engine.model
    if explorer.has_schedule or not uses_compiled_optimizer(model) or has_schedule(model.optimizer):
        raise InputError(
            "space.plateau_patience: the model has a schedule or an optimizer of its own for the "
            "learning rate, which a plateau cannot lower; remove one of the two"
        )


def _require_one_head(objective: str, reported: Mapping[str, float]) -> None:
    ours = ("val_accuracy", "val_balanced_accuracy")
    accuracies = [
        name for name in reported if name.startswith("val_") and name.endswith("accuracy")
    ]
    heads = [name for name in accuracies if name not in ours]
    if objective == "val_accuracy" and len(heads) > 1:
        raise InputError(f"objective: the model has several heads; choose from {', '.join(heads)}")
