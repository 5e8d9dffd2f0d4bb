"""From a config's names to the data and the code that they stand for."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cluster.config.schema import Config, Data
from cluster.config.space.builtin import blaming
from trainables import user_code
from trainables.data import cache, finding, splits
from trainables.data.images import DataShape, Progress, Source
from trainables.models.parameters import APPLICATIONS

if TYPE_CHECKING:
    from trainables.builders.importing import ImportedBuilder


def silent(label: str, done: int, total: int) -> None:
    pass


def find_data(data: Data) -> Source:
    with blaming("data.path"):
        return finding.find(data.dataset, data.path, data.size)


def load_data(
    data: Data, seed: int, progress: Progress, source: Source | None = None
) -> tuple[cache.Cached, list[splits.SearchData]]:
    """The images, and their division for each fold."""
    source = source or find_data(data)
    with blaming("data.path" if data.path else "data.dataset"):
        cached = cache.fetch(source, progress)
    with blaming("data"):
        folds = splits.split(cached, splits.Cut(data.validation, data.folds, data.limit, seed))
    return cached, [replace(fold, epochs_per_pass=data.epochs_per_pass) for fold in folds]


def user_files(config: Config) -> tuple[Path, dict[str, bytes]]:
    """The folder of the user's code, and its files as they are now."""
    if not config.code:
        return Path(), {}
    with blaming("model" if config.model else "trainable"):
        return Path(config.code[0]).parent, user_code.collect(Path(config.code[0]))


def load_code(
    config: Config, root: Path, source: Mapping[str, bytes], shape: DataShape | None
) -> Any:
    """The user's class or builder, from the copy of their files under `root`."""
    if config.model in APPLICATIONS and shape:
        from trainables.builders.recipe import application

        return application(config.model, shape)
    assert config.code
    file = root / Path(config.code[0]).name
    guard: Any = nullcontext()
    if config.model or any(b"keras_tuner" in text for text in source.values()):
        from trainables.builders.hyperparameters import no_tuners

        guard = no_tuners(file.name)
    with guard, blaming("model" if config.model else "trainable"):
        return user_code.load(file, config.code[1], [root / name for name in source])


def load_builder(
    config: Config, root: Path, source: Mapping[str, bytes], shape: DataShape | None
) -> "ImportedBuilder":
    from trainables.builders.importing import ImportedBuilder
    from trainables.builders.recipe import as_hypermodel

    def load() -> Any:
        code = load_code(config, root, source, shape)
        with blaming("model"):
            return as_hypermodel(code)

    return ImportedBuilder(load, config.seed)
