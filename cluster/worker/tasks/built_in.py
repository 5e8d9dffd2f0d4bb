"""One of tunefleet's own models."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from cluster.config.schema import Config
from cluster.config.space.conditions import Params
from cluster.config.space.domains import Domain
from cluster.store.records import Trial
from cluster.worker.tasks.keras_task import KerasTask
from trainables.data.images import DataShape
from trainables.models.parameters import Parameters
from trainables.models.table import MODELS

if TYPE_CHECKING:
    from cluster.worker.context import WorkerContext
    from cluster.worker.tasks.choices import Choices
    from trainables.training.recipes import Recipe


class BuiltInTask(KerasTask):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.built_in = MODELS[self.name]

    def parameters(self, declared: Mapping[str, Domain]) -> Parameters:
        return MODELS[self.name].parameters

    def recipe(
        self,
        context: WorkerContext,
        trial: Trial,
        choices: Choices | None,
        for_export: bool = False,
    ) -> Recipe:
        from trainables.training.recipes import BuiltInRecipe

        return BuiltInRecipe(self.name, trial.params)

    def range_test_recipe(self, params: Params, shape: DataShape) -> Recipe:
        from trainables.training.recipes import BuiltInRecipe

        return BuiltInRecipe(self.name, params | {"schedule": "constant", "warmup": 0})
