"""Runs the learning-rate range test on a config's model. It runs in a process of its own."""

from cluster.config.schema import Config
from cluster.config.space.conditions import Params
from cluster.worker.data import load_data
from cluster.worker.tasks.keras_task import KerasTask
from cluster.worker.tasks.table import task_of
from trainables.errors import InfeasibleError, InputError
from trainables.hardware import Hardware
from trainables.training import range_test
from trainables.training.classifier import Classifier


def sweep(
    config: Config, params: Params, hardware: Hardware, steps: int | None
) -> tuple[Params, list[tuple[float, float]]]:
    """The parameters that were used, with a builder's defaults, and each step's rate and loss."""
    task = task_of(config)
    assert config.data and isinstance(task, KerasTask)
    data = load_data(config.data, config.seed).folds[0]
    recipe = task.range_test_recipe(params, data.shape)
    try:
        return params, range_test.sweep(Classifier(recipe, data, hardware, config.seed, 1), steps)
    except InfeasibleError as error:
        raise InputError(f"in the middle of the space, {error}") from error
