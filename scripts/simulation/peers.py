"""The stock tuners' own code, with their defaults, behind the simulator's interface."""

import math
import random
from collections.abc import Callable
from itertools import count
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from scripts.simulation.clock import ActiveTrial, Tuner
from scripts.simulation.tables import Rows, Table


class RayAsha:
    def __init__(self, table: Table, seed: int) -> None:
        from ray.tune.schedulers import ASHAScheduler

        self._table, self._rows, self._random = table, Rows(table), random.Random(seed)
        self._asha: Any = ASHAScheduler(metric="loss", mode="min", max_t=table.epochs)
        self._ids = map(str, count())

    def _point(self, name: str) -> dict[str, Any]:
        point: dict[str, Any] = {name: self._random.random() for name in self._table.numbers}
        return point | {name: self._random.randrange(n) for name, n in self._table.choices.items()}

    def next_trial(self) -> ActiveTrial:
        trial = SimpleNamespace(trial_id=next(self._ids))
        self._asha.on_trial_add(None, trial)
        return ActiveTrial(trial, self._rows.curve_for(self._point(trial.trial_id)))

    def report(self, active: ActiveTrial, loss: float) -> bool:
        # Ray would train a diverged trial to the end. It is stopped here, in Ray's favour.
        result = {"training_iteration": active.epochs, "loss": loss}
        if not math.isfinite(loss):
            return False
        return bool(self._asha.on_trial_result(None, active.trial, result) == "CONTINUE")


class RayAshaOptuna(RayAsha):
    def __init__(self, table: Table, seed: int) -> None:
        import optuna
        from optuna.distributions import CategoricalDistribution, FloatDistribution
        from ray.tune.search.optuna import OptunaSearch

        super().__init__(table, seed)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        space: dict[str, Any] = {name: FloatDistribution(0, 1) for name in table.numbers}
        space |= {name: CategoricalDistribution(range(n)) for name, n in table.choices.items()}
        self._search: Any = OptunaSearch(space, metric="loss", mode="min", seed=seed)

    def _point(self, name: str) -> dict[str, Any]:
        return dict(self._search.suggest(name))

    def report(self, active: ActiveTrial, loss: float) -> bool:
        name, result = active.trial.trial_id, {"training_iteration": active.epochs, "loss": loss}
        if continues := super().report(active, loss):
            self._search.on_trial_result(name, result)
        else:
            self._search.on_trial_complete(name, result)
        return continues


class KerasHyperband:
    def __init__(self, table: Table, seed: int) -> None:
        import keras_tuner

        space = keras_tuner.HyperParameters()
        for name in table.numbers:
            space.Float(name, 0, 1)
        for name, size in table.choices.items():
            space.Choice(name, list(range(size)))
        self._oracle = keras_tuner.oracles.HyperbandOracle(
            keras_tuner.Objective("loss", "min"),
            max_epochs=table.epochs,
            hyperband_iterations=10**6,
            seed=1 + 10**6 * seed,  # it counts up from this for each draw
            hyperparameters=space,
            max_consecutive_failed_trials=10**6,
        )
        self._oracle.verbose = 0
        for name in ("save", "_save_trial"):  # its files would only slow the replay
            patch.object(self._oracle, name, lambda *args: None).start()
        self._rows, self._tuners = Rows(table), map(str, count())
        self._curves: dict[str, Any] = {}

    def next_trial(self) -> ActiveTrial | None:
        trial = self._oracle.create_trial(next(self._tuners))
        if trial.status != "RUNNING":
            return None
        values = trial.hyperparameters.values
        parent = values.get("tuner/trial_id")
        curve = self._curves[parent] if parent else self._rows.curve_for(values)
        self._curves[trial.trial_id] = curve
        return ActiveTrial(trial, curve, values["tuner/initial_epoch"])

    def report(self, active: ActiveTrial, loss: float) -> bool:
        trial = active.trial
        if math.isfinite(loss):
            self._oracle.update_trial(trial.trial_id, {"loss": loss}, active.epochs)
            if active.epochs < trial.hyperparameters.values["tuner/epochs"]:
                return True
        trial.status = "COMPLETED" if trial.metrics.exists("loss") else "FAILED"
        self._oracle.end_trial(trial)
        return False


PEERS: dict[str, Callable[[Table, int], Tuner]] = {
    "Ray ASHA": RayAsha,
    "Ray ASHA + Optuna": RayAshaOptuna,
    "keras-tuner Hyperband": KerasHyperband,
}
