"""From a config's `file.py:name` to the code that it stands for."""

import sys
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from cluster.config.schema import Config
from cluster.config.space.builtin import errors_prefixed
from trainables import user_code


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
