"""A model's state on disk, as plain arrays."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np


def save(variables: Sequence[keras.Variable], path: Path) -> None:
    np.savez(path, *(keras.ops.convert_to_numpy(variable) for variable in variables))


def load(variables: Sequence[keras.Variable], path: Path) -> None:
    with np.load(path) as arrays:
        for variable, name in zip(variables, arrays.files, strict=True):
            variable.assign(arrays[name])
