"""From a config's names to the data and the code that they stand for."""

import sys
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from cluster.config.schema import Config, Data
from cluster.config.space.builtin import errors_prefixed
from trainables import user_code
from trainables.data import cache, finding, splits
from trainables.data.images import Progress, Source


def silent(label: str, done: int, total: int) -> None:
    pass


def find_data(data: Data) -> Source:
    with errors_prefixed("data.path"):
        return finding.find(data.dataset, data.path, data.size)


def load_data(
    data: Data, seed: int, progress: Progress, source: Source | None = None
) -> tuple[cache.Cached, list[splits.SearchData]]:
    """The images, and their division for each fold."""
    source = source or find_data(data)
    with errors_prefixed("data.path" if data.path else "data.dataset"):
        cached = cache.fetch(source, progress)
    with errors_prefixed("data"):
        folds = splits.split(cached, splits.Cut(data.validation, data.folds, data.limit, seed))
    return cached, [replace(fold, epochs_per_pass=data.epochs_per_pass) for fold in folds]


def import_named(config: Config, key: str, root: Path, source: Mapping[str, bytes]) -> Any:
    """What the config's `file.py:name` stands for, from the copy of the files under `root`."""
    assert config.code
    file = root / Path(config.code[0]).name
    guard: Any = nullcontext()
    if "keras" in sys.modules or any(b"keras_tuner" in text for text in source.values()):
        from trainables.builders.hyperparameters import no_tuners

        guard = no_tuners(file.name)
    with guard, errors_prefixed(key):
        return user_code.load(file, config.code[1], [root / name for name in source])
