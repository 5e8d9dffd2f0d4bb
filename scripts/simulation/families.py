"""Made-up learning curves, from formulas in a Python file."""

import inspect
import runpy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from scripts.simulation.problem import Curve, Trainer
from trainables.errors import InputError

NOISE = 0.003  # the standard deviation of an epoch's error
_IDLE = "idle"  # one more parameter, which makes no difference


class Family:
    """`formula(a, b, ..., t)` gives the validation error when a share `t` of the epochs is done.

    Its other arguments are the parameters, each from 0 to 1.
    """

    def __init__(self, formula: Callable[..., Any], epochs: int) -> None:
        self._formula, self._read = formula, list(inspect.signature(formula).parameters)[:-1]
        self.name, self.epochs = f"{formula.__name__}, {epochs} epochs", epochs
        self.numbers = [*self._read, _IDLE]
        self.choices: dict[str, int] = {}

    def trainer(self, seed: int) -> Trainer:
        random, shares = np.random.default_rng(seed), np.arange(1, self.epochs + 1) / self.epochs

        def train(point: Mapping[str, Any]) -> Curve:
            errors = self._formula(*(point[name] for name in self._read), shares)
            return Curve(errors + random.normal(0, NOISE, self.epochs))

        return train


def families_in(path: Path, epochs: int) -> list[Family]:
    """One for each function in the file whose last argument is `t`."""
    defined = runpy.run_path(str(path))
    functions = [f for f in defined.values() if inspect.isfunction(f) and f.__name__[0] != "_"]
    formulas = [f for f in functions if list(inspect.signature(f).parameters)[-1:] == ["t"]]
    if not formulas:
        raise InputError(f"{path} has no function whose last argument is t")
    return [Family(formula, epochs) for formula in formulas]
