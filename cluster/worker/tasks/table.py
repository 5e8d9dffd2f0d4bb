"""Chooses the Task for a config."""

from cluster.config.schema import Config
from cluster.worker.tasks.builder import ApplicationTask, BuilderTask
from cluster.worker.tasks.built_in import BuiltInTask
from cluster.worker.tasks.pretrained import PretrainedTask
from cluster.worker.tasks.task import Task
from cluster.worker.tasks.trainable import TrainableTask
from trainables.models.table import APPLICATIONS, MODELS


def task_of(config: Config) -> Task:
    if config.trainable:
        return TrainableTask(config)
    if config.model == "pretrained":
        return PretrainedTask(config)
    if config.model in MODELS:
        return BuiltInTask(config)
    return ApplicationTask(config) if config.model in APPLICATIONS else BuilderTask(config)
