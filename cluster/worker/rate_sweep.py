"""Runs the learning-rate range test on a config's model. It runs in a process of its own."""

from typing import Any

from cluster.config.schema import Config
from cluster.config.space.conditions import Params
from cluster.worker import sources
from cluster.worker.tasks.choices import loop_values
from trainables.errors import InfeasibleError, InputError
from trainables.hardware import Hardware
from trainables.training import range_test
from trainables.training.classifier import Classifier
from trainables.training.recipes import BuiltInRecipe, Recipe


def sweep(
    config: Config, params: Params, hardware: Hardware, steps: int | None
) -> tuple[Params, list[tuple[float, float]]]:
    """The parameters that were used, with a builder's defaults, and each step's rate and loss."""
    assert config.data and config.model
    _, (data, *_) = sources.load_data(config.data, config.seed, sources.silent)
    recipe: Recipe
    if config.has_builder:
        from trainables.builders.hyperparameters import AskingHyperParameters
        from trainables.builders.recipe import BuilderRecipe

        def choose(name: str, declaration: object, default: Any) -> Any:
            declared[name] = declaration
            return params.setdefault(name, default)

        declared: dict[str, Any] = {}
        builder = sources.load_builder(config, *sources.user_files(config), data.shape).fresh()
        hp = AskingHyperParameters(choose, config.space)
        recipe = BuilderRecipe(builder, hp, loop_values(params, declared), config.objective.metric)
    else:
        recipe = BuiltInRecipe(config.model, params | {"schedule": "constant", "warmup": 0})
    try:
        return params, range_test.sweep(Classifier(recipe, data, hardware, config.seed, 1), steps)
    except InfeasibleError as error:
        raise InputError(f"in the middle of the space, {error}") from error
