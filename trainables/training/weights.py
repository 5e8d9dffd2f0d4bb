"""A model's state as plain arrays, in memory and on disk."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from trainables.layers import all_layers

Arrays = list[NDArray[Any]]


def is_stock(thing: object) -> bool:
    """Whether its class is one of Keras's own."""
    return type(thing).__module__.startswith("keras.")


def seed_states(model: keras.Model) -> list[keras.Variable]:
    """The random state of layers such as dropout, which `save_weights` omits."""
    known = {id(weight) for weight in model.weights}
    return [variable for variable in model.variables if id(variable) not in known]


def values_of(variables: Sequence[keras.Variable]) -> Arrays:
    return [keras.ops.convert_to_numpy(variable) for variable in variables]


def assign(variables: Sequence[keras.Variable], arrays: Arrays) -> None:
    if len(variables) != len(arrays):
        raise ValueError(f"{len(arrays)} arrays were saved, for {len(variables)} variables")
    for variable, array in zip(variables, arrays, strict=True):
        variable.assign(array)


def set_weights(model: keras.Model, arrays: Arrays) -> None:
    assign(model.weights, arrays)
    for layer in all_layers(model):
        # Normalization computes with copies of its weights, which only this brings up to date.
        if hasattr(layer, "finalize_state"):
            layer.finalize_state()


def are_equal(one: Arrays, other: Arrays) -> bool:
    return len(one) == len(other) and all(map(np.array_equal, one, other, strict=True))


def write(arrays: Arrays, path: Path) -> None:
    np.savez(path, *arrays)


def read(path: Path) -> Arrays:
    with np.load(path) as arrays:
        return [arrays[name] for name in arrays.files]
