"""What built-in models and builders share: a recipe for each trial, and an exported model."""

from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

from cluster.config.space.conditions import Params
from cluster.store.records import Trial
from cluster.worker.tasks.task import ExportRequest, ExportResult, Task
from trainables.data.images import DataShape
from trainables.protocol import Trainable, TrialContext
from trainables.training.repeats import seed_of

if TYPE_CHECKING:
    from cluster.worker.context import WorkerContext
    from cluster.worker.tasks.choices import Choices
    from trainables.export.assembly import Assembled
    from trainables.training.recipes import Recipe


class KerasTask(Task):
    key, is_keras_model = "model", True

    @abstractmethod
    def recipe(
        self,
        context: WorkerContext,
        trial: Trial,
        choices: Choices | None,
        for_export: bool = False,
    ) -> Recipe: ...

    @abstractmethod
    def range_test_recipe(self, params: Params, shape: DataShape) -> Recipe:
        """For `lr-find`. A builder's defaults are added to `params` when it is built."""

    def trainable(
        self, context: WorkerContext, trial: Trial, choices: Choices | None, training: TrialContext
    ) -> Trainable:
        from trainables.training.classifier import Classifier

        assert training.data
        recipe, hardware = self.recipe(context, trial, choices), context.hardware
        return Classifier(
            recipe, training.data, hardware, training.seed, training.max_epochs, context.run.guide
        )

    def assembled(self, context: WorkerContext, trial: Trial, checkpoint: Path) -> Assembled:
        from trainables.export.assembly import assemble

        assert context.run.data
        recipe = self.recipe(context, trial, self.choices(context.run, trial), for_export=True)
        seed = seed_of(self.config.seed, trial.first_repeat)
        return assemble(recipe, context.run.data.shape, checkpoint, seed, self.config.resize)

    def export(
        self, context: WorkerContext, request: ExportRequest, checkpoint: Path
    ) -> ExportResult:
        from cluster.worker.tasks.keras_export import write

        return write(
            context, request, self.assembled(context, request.trial, checkpoint), checkpoint
        )
