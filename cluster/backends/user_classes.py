"""Makes the sampler and the scheduler that a config names, importing the user's if need be."""

import inspect
from collections.abc import Mapping
from pathlib import Path

from cluster.config.schema import Config, Search, split_reference
from cluster.config.space.builtin import errors_prefixed
from cluster.config.space.conditions import Space
from cluster.config.space.domains import Domain
from cluster.errors import StudyError
from cluster.search.samplers.checked import CheckedSampler
from cluster.search.samplers.sampler import Sampler
from cluster.search.samplers.table import SAMPLERS
from cluster.search.schedulers.checked import CheckedScheduler
from cluster.search.schedulers.scheduler import Scheduler
from cluster.search.schedulers.table import SCHEDULERS
from cluster.search.user_class import UserClass
from cluster.worker.tasks.table import task_of
from trainables import user_code
from trainables.errors import InputError


def sampler_for(config: Config, space: Space) -> Sampler:
    if code := split_reference(config.search.sampler):
        return CheckedSampler(_load("search.sampler", *code, Sampler), config, space)
    return SAMPLERS[config.search.sampler](config, space)


def scheduler_for(search: Search, built_in: Mapping[str, type[Scheduler]]) -> Scheduler:
    if code := split_reference(search.scheduler):
        return CheckedScheduler(_load("search.scheduler", *code, Scheduler), search)
    return built_in[search.scheduler](search)


def check(config: Config, declared: Mapping[str, Domain]) -> None:
    """Refuse a class that cannot be imported or made. This runs in a process of its own."""
    try:
        sampler_for(config, task_of(config).space(declared))
        scheduler_for(config.search, SCHEDULERS)
    except StudyError as error:
        raise InputError(error) from error


def _load(key: str, path: str, name: str, base: type) -> UserClass:
    file = Path(path)
    reference = f"{file.name}:{name}"
    with errors_prefixed(key):
        files = [file.parent / relative for relative in user_code.collect(file)]
        loaded = user_code.load(file, name, files)
        if not (isinstance(loaded, type) and issubclass(loaded, base)):
            raise InputError(f"{reference} must be a subclass of tunefleet.{base.__name__}")
        if inspect.isabstract(loaded):
            missing = ", ".join(sorted(vars(loaded)["__abstractmethods__"]))
            raise InputError(f"{reference} must define {missing}")
    return UserClass(loaded, f"{key}: {reference}", files)
