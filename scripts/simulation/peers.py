"""The stock tuners' own code, with their defaults, behind the simulator's interface."""

import math
import random
from collections.abc import Callable
from itertools import count
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution
from optuna.trial import TrialState

from scripts.simulation.clock import ActiveTrial, Tuner
from scripts.simulation.problem import Curve, Problem


class RandomFullTrainings:
    def __init__(self, problem: Problem, seed: int) -> None:
        self._problem, self._train = problem, problem.trainer(seed)
        self._random = random.Random(seed)

    def _point(self, name: str) -> dict[str, Any]:
        numbers, choices = self._problem.numbers, self._problem.choices
        point: dict[str, Any] = {name: self._random.random() for name in numbers}
        return point | {name: self._random.randrange(size) for name, size in choices.items()}

    def next_trial(self) -> ActiveTrial:
        return ActiveTrial(None, self._train(self._point("")))

    def report(self, active: ActiveTrial, loss: float) -> bool:
        return math.isfinite(loss) and active.epochs < self._problem.epochs


class RayAsha(RandomFullTrainings):
    def __init__(self, problem: Problem, seed: int) -> None:
        from ray.tune.schedulers import ASHAScheduler

        super().__init__(problem, seed)
        self._asha: Any = ASHAScheduler(metric="loss", mode="min", max_t=problem.epochs)
        self._ids = map(str, count())

    def next_trial(self) -> ActiveTrial:
        trial = SimpleNamespace(trial_id=next(self._ids))
        self._asha.on_trial_add(None, trial)
        return ActiveTrial(trial, self._train(self._point(trial.trial_id)))

    def report(self, active: ActiveTrial, loss: float) -> bool:
        # Ray would train a diverged trial to the end. It is stopped here, in Ray's favour.
        result = {"training_iteration": active.epochs, "loss": loss}
        if not math.isfinite(loss):
            return False
        return bool(self._asha.on_trial_result(None, active.trial, result) == "CONTINUE")


def _optuna_space(problem: Problem) -> dict[str, Any]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space: dict[str, Any] = {name: FloatDistribution(0, 1) for name in problem.numbers}
    return space | {name: CategoricalDistribution(range(n)) for name, n in problem.choices.items()}


class RayAshaOptuna(RayAsha):
    def __init__(self, problem: Problem, seed: int) -> None:
        from ray.tune.search.optuna import OptunaSearch

        super().__init__(problem, seed)
        space = _optuna_space(problem)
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


class OptunaHyperband:
    """Optuna's own pairing: its default sampler, TPE, with `HyperbandPruner`."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self._problem, self._train = problem, problem.trainer(seed)
        self._space = _optuna_space(problem)
        self._study = optuna.create_study(
            study_name=f"study-{seed}",  # the name decides each trial's bracket
            sampler=optuna.samplers.TPESampler(seed=seed),
            pruner=optuna.pruners.HyperbandPruner(max_resource=problem.epochs),
        )

    def next_trial(self) -> ActiveTrial:
        trial = self._study.ask(self._space)
        return ActiveTrial(trial, self._train(trial.params))

    def report(self, active: ActiveTrial, loss: float) -> bool:
        active.trial.report(loss, active.epochs)
        if math.isfinite(loss) and active.epochs == self._problem.epochs:
            self._study.tell(active.trial, loss)
        elif not math.isfinite(loss) or active.trial.should_prune():
            self._study.tell(active.trial, state=TrialState.PRUNED)
        else:
            return True
        return False


class KerasHyperband:
    def __init__(self, problem: Problem, seed: int) -> None:
        import keras_tuner

        space = keras_tuner.HyperParameters()
        for name in problem.numbers:
            space.Float(name, 0, 1)
        for name, size in problem.choices.items():
            space.Choice(name, list(range(size)))
        self._oracle = keras_tuner.oracles.HyperbandOracle(
            keras_tuner.Objective("loss", "min"),
            max_epochs=problem.epochs,
            hyperband_iterations=10**6,
            seed=1 + 10**6 * seed,  # it counts up from this for each draw
            hyperparameters=space,
            max_consecutive_failed_trials=10**6,
        )
        self._oracle.verbose = 0
        for name in ("save", "_save_trial"):  # its files would only slow the replay
            patch.object(self._oracle, name, lambda *args: None).start()
        self._train, self._tuners = problem.trainer(seed), map(str, count())
        self._curves: dict[str, Curve] = {}

    def next_trial(self) -> ActiveTrial | None:
        trial = self._oracle.create_trial(next(self._tuners))
        if trial.status != "RUNNING":
            return None
        values = trial.hyperparameters.values
        parent = values.get("tuner/trial_id")
        curve = self._curves[parent] if parent else self._train(values)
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


PEERS: dict[str, Callable[[Problem, int], Tuner]] = {
    "Random full trainings": RandomFullTrainings,
    "Ray ASHA": RayAsha,
    "Ray ASHA + Optuna": RayAshaOptuna,
    "Optuna TPE + Hyperband": OptunaHyperband,
    "keras-tuner Hyperband": KerasHyperband,
}
