"""The config's `patience` and `plateau_patience`."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trainables.models.shared_parameters import on_plateau
from trainables.training import metrics, optimizers
from trainables.training.recipes import Recipe

_FILE = "val_losses.json"

# For a refit, which has no images held out: each epoch's metrics in the search, to go by instead.
Guide = Sequence[Mapping[str, float | None]]


class Patience:
    """Watches `val_loss`, or the objective where that is not reported."""

    def __init__(self, recipe: Recipe, guide: Guide | None = None) -> None:
        self._recipe, self._guide = recipe, guide
        self.losses: list[float] = []  # lower is better; NaN where nothing was reported

    def observe(self, reported: Mapping[str, Any], optimizer: Any) -> None:
        values, epoch = self._recipe.values, len(self.losses) + 1
        if self._guide is not None:
            reported = self._guide[epoch - 1] if epoch <= len(self._guide) else {}
        self.losses.append(self._loss(metrics.numbers(reported)))
        wait = self._epochs_since_best()
        if on_plateau(values) and wait and wait % values["plateau_patience"] == 0:
            rate = optimizers.rate_of(optimizer)
            rate.assign(rate * values["plateau_factor"])

    def has_run_out(self) -> bool:
        patience = self._recipe.values["patience"]
        return patience is not None and self._epochs_since_best() >= patience

    def save(self, directory: Path) -> None:
        (directory / _FILE).write_text(json.dumps(self.losses))

    def load(self, directory: Path) -> None:
        self.losses = json.loads((directory / _FILE).read_bytes())

    def _loss(self, reported: Mapping[str, float]) -> float:
        if "val_loss" in reported:
            return reported["val_loss"]
        name = metrics.find(self._recipe.metric, reported)
        value = reported[name] if name else math.nan
        return value if self._recipe.mode == "min" else -value

    def _epochs_since_best(self) -> int:
        if not self.losses or math.isnan(self.losses[-1]):
            return 0
        known = [loss for loss in self.losses if not math.isnan(loss)]
        return len(known) - 1 - known.index(min(known))
