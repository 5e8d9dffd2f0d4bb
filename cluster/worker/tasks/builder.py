"""A keras-tuner builder or HyperModel: the user's own, or one of keras-tuner's applications."""

import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cluster.config.space import builtin
from cluster.config.space.conditions import Params
from cluster.config.space.domains import Domain
from cluster.store.records import DataSummary, Findings, Run, Trial
from cluster.worker import sources
from cluster.worker.data import study_data
from cluster.worker.tasks.keras_task import KerasTask
from trainables.builders.traits import BuilderTraits
from trainables.data.images import DataShape, require_memory
from trainables.errors import InputError
from trainables.models.parameters import Parameters
from trainables.models.shared_parameters import LOOP
from trainables.protocol import Trainable, TrialContext
from trainables.training import mixing, photos

if TYPE_CHECKING:
    from cluster.worker.context import WorkerContext
    from cluster.worker.tasks.choices import Choices
    from trainables.builders.importing import ImportedBuilder
    from trainables.builders.recipe import BuilderRecipe


class BuilderTask(KerasTask):
    declares_parameters, checks_on_the_data, checking = True, True, "trying the model"
    is_trusted = False  # to have no branches or mistakes, which spares building it many times

    def parameters(self, declared: Mapping[str, Domain]) -> Parameters:
        # A builder that declares `flip` applies it itself. `batch_size` is always ours to apply.
        return Parameters(*(p for p in LOOP if p.name not in declared or p.name == "batch_size"))

    def require_known_parameters(self, declared: Mapping[str, Domain]) -> None:
        space, parameters = self.config.space, self.parameters(declared)
        ours = {name: domain for name, domain in space.items() if name not in declared}
        builtin.require_known(ours, parameters, Path(self.name).name, declared)
        builtin.conform(space, parameters)

    def load_code(
        self, root: Path, source: Mapping[str, bytes], shape: DataShape | None
    ) -> ImportedBuilder:
        from trainables.builders.importing import ImportedBuilder

        return ImportedBuilder(lambda: self._hypermodel(root, source, shape), self.config.seed)

    def _hypermodel(self, root: Path, source: Mapping[str, bytes], shape: DataShape | None) -> Any:
        from trainables.builders.recipe import as_hypermodel

        named = sources.import_named(self.config, self.key, root, source)
        with builtin.errors_prefixed(self.key):
            return as_hypermodel(named)

    def check(
        self, precision: str, earlier: Findings | None, summary: DataSummary | None
    ) -> Findings:
        from cluster.worker.tasks.exploration import Explorer
        from cluster.worker.tasks.rehearsal.findings import rehearse

        config, (root, source) = self.config, self.user_files()
        assert config.data and summary
        data = study_data(config.data, config.seed, summary).folds[0]
        traits = (
            earlier.traits if earlier else BuilderTraits(detects_scaling=True, fit_calls="once")
        )
        builder, files = self.load_code(root, source, data.shape), [root / name for name in source]
        explorer = Explorer(config, builder, data, files, traits, self.is_trusted)
        if explorer.overrides_fit:
            _require_augmentation_for_arrays(config.space.keys() - explorer.declared.keys())
        array_bytes = _array_bytes(summary, config.trainings) if explorer.overrides_fit else 0
        if earlier or self.is_trusted:
            found = earlier or Findings(precision=precision, traits=traits)
        else:
            found = rehearse(config, explorer, data, precision)
        explored = {
            "array_bytes": array_bytes,
            "declared": explorer.declared,
            "branches": explorer.branches() if config.search.sampler == "grid" else None,
            "normalizations": explorer.normalizations,
            "warnings": list(dict.fromkeys([*explorer.warnings(), *found.warnings])),
        }
        return found.model_copy(update=explored)

    def choices(self, run: Run, trial: Trial) -> Choices:
        from cluster.worker.tasks.choices import Choices

        return Choices(run, trial)

    def recipe(
        self,
        context: WorkerContext,
        trial: Trial,
        choices: Choices | None,
        for_export: bool = False,
    ) -> BuilderRecipe:
        from trainables.builders.hyperparameters import AskingHyperParameters
        from trainables.builders.recipe import BuilderRecipe

        assert choices
        hypermodel = context.code.fresh() if for_export else context.code.for_training()
        hp, objective = AskingHyperParameters(choices, self.config.space), self.config.objective
        traits = context.run.findings.traits
        return BuilderRecipe(hypermodel, hp, choices.loop, objective.metric, objective.mode, traits)

    def range_test_recipe(self, params: Params, shape: DataShape) -> BuilderRecipe:
        from cluster.worker.tasks.choices import loop_values
        from trainables.builders.hyperparameters import AskingHyperParameters
        from trainables.builders.recipe import BuilderRecipe

        def choose(name: str, declaration: object, default: Any) -> Any:
            return params.setdefault(name, default)

        hypermodel = self.load_code(*self.user_files(), shape).for_training()
        hp = AskingHyperParameters(choose, self.config.space)
        return BuilderRecipe(hypermodel, hp, loop_values(params, {}), self.config.objective.metric)

    def trainable(
        self, context: WorkerContext, trial: Trial, choices: Choices | None, training: TrialContext
    ) -> Trainable:
        from trainables.builders.fit_override import FitOverride
        from trainables.builders.fit_records import FitSetup

        assert training.data
        if context.code.overrides_fit:
            setup = FitSetup(
                self.recipe(context, trial, choices),
                training.data,
                context.hardware,
                training.seed,
                training.max_epochs,
                context.user_files,
                guide=context.run.guide,
            )
            return FitOverride(setup)
        made: Any = super().trainable(context, trial, choices, training)
        is_fresh = context.code.claim(made.engine.model)
        return made if is_fresh else super().trainable(context, trial, choices, training)


def _require_augmentation_for_arrays(ours: Collection[str]) -> None:
    for name in (*photos.NAMES, *mixing.NAMES, "views"):
        if name in ours:
            raise InputError(
                f"space.{name}: it cannot reach a fit of your own; remove fit, or augment with "
                "Keras's layers in build"
            )


def _array_bytes(data: DataSummary, trainings: int) -> int:
    """A user's own `fit` is given all the images at once, as float32, in each training."""
    shape = (data.train + data.validation, *data.shape.image)
    each_pixel = 4 * trainings + 1  # and once as uint8, while they are converted
    require_memory(
        shape,
        each_pixel,
        "a fit of your own is given them all at once. Remove fit, so that tunefleet feeds "
        "the model a batch at a time, or set data.limit or a smaller data.image_size",
    )
    return math.prod(shape) * each_pixel


class ApplicationTask(BuilderTask):
    """HyperResNet or HyperXception, which take seconds to build."""

    is_trusted = True

    def _hypermodel(self, root: Path, source: Mapping[str, bytes], shape: DataShape | None) -> Any:
        from trainables.builders.recipe import application

        assert shape
        return application(self.name, shape)
