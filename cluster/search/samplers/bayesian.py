"""Optuna's tree-structured Parzen estimator (TPE)."""

from typing import Any

import optuna
from optuna.distributions import FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from cluster.config.space.conditions import Params
from cluster.search.samplers.coding import decode, distribution, encode
from cluster.search.samplers.model_based import ModelBasedSampler
from cluster.store.records import Trial


class BayesianSampler(ModelBasedSampler):
    def ask_model(self, number: int, trials: list[Trial], seed: int) -> Params:
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=0, constant_liar=True)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials(map(self._as_optuna, trials))
        trial = study.ask()

        def pick(name: str) -> Any:
            domain = self.space.domains[name]
            axis = distribution(domain)
            if isinstance(axis, IntDistribution):
                return decode(domain, trial.suggest_int(name, axis.low, axis.high, log=axis.log))
            if isinstance(axis, FloatDistribution):
                return decode(domain, trial.suggest_float(name, axis.low, axis.high, log=axis.log))
            return decode(domain, trial.suggest_categorical(name, range(domain.size or 0)))

        return self.space.choose(pick)

    def _as_optuna(self, trial: Trial) -> FrozenTrial:
        """TPE ranks completed trials first, then pruned ones by how far they got, then the rest."""
        domains = {
            name: domain
            for name, domain in self.space.domains.items()
            if name in trial.params and domain.holds(trial.params[name])
        }
        best = self.ranking.best_epoch(trial)
        gain = self.ranking.gain(trial, best) if best else None
        state = TrialState.COMPLETE if trial.status == "completed" else TrialState.PRUNED
        return optuna.trial.create_trial(
            state=state if trial.epochs or trial.ended else TrialState.RUNNING,
            value=gain,
            intermediate_values={} if gain is None else {len(trial.epochs): gain},
            params={name: encode(domain, trial.params[name]) for name, domain in domains.items()},
            distributions={name: distribution(domain) for name, domain in domains.items()},
        )
