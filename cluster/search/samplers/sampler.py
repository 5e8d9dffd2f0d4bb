"""Chooses each new trial's parameters. Both backends use this one module.

A choice depends on the seed, the trial's number and what the sampler has been told, so a sampler
that is told a stored study carries on where the last one left off.
"""

import hashlib
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import optuna
from optuna.distributions import (
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from cluster.config.space.conditions import Params, Space
from cluster.config.space.domains import Domain, identity
from cluster.config.space.grid import Grid, branches_of
from cluster.search.samplers import forest
from cluster.search.samplers.coding import decode, distribution, encode
from cluster.store.records import Run, Trial

# The model sees the best and the latest trials only, so a choice costs the same in any study.
_BEST_SEEN, _LATEST_SEEN = 50, 150
_REDRAWS = 50

optuna.logging.set_verbosity(optuna.logging.WARNING)
# Optuna's samplers want a study and a trial even where they use neither.
_NO_STUDY = optuna.create_study()
_NO_TRIAL = optuna.trial.create_trial(state=TrialState.RUNNING)


def _seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4])


def draw(seed: int, trial: int, name: str, domain: Domain, redraw: int = 0) -> Any:
    """A random value that depends on no other parameter, nor on when this one was first seen."""
    sampler = optuna.samplers.RandomSampler(_seed(seed, trial, name, redraw))
    sampled = sampler.sample_independent(_NO_STUDY, _NO_TRIAL, name, distribution(domain))
    return decode(domain, sampled)


class Sampler:
    def __init__(self, run: Run, space: Space) -> None:
        self._run, self._config = run, run.config
        self._space = space
        self._trials: dict[int, Trial] = {}
        self._best: dict[int, tuple[int, float]] = {}
        self._tried: dict[tuple[str, ...], set[tuple[str, ...]]] = defaultdict(set)
        self._seen: dict[int, forest.Seen] = {}
        self._initial = iter(run.initial)
        self._grid_points = self._grid()
        self._sobol_points = enumerate(self._sobol(dict(self._space.domains)))

    def tell(self, trial: Trial) -> None:
        self._trials[trial.number] = trial
        # Until its first epoch ends, a builder may not have read all that it would.
        proposed = trial.params if trial.proposal is None else trial.proposal
        for params in [proposed, trial.params] if trial.epochs else [proposed]:
            names = tuple(sorted(params))
            self._tried[names].add(tuple(identity(params[name]) for name in names))
        if not trial.declared.keys() <= self._space.domains.keys():
            self._space = self._space.extended(trial.declared)
        self._seen.pop(trial.number, None)
        if best := self._run.ranking.best_epoch(trial):
            reached = self._config.search.max_epochs if trial.status == "completed" else 0
            gain = self._run.ranking.gain(trial, best)
            self._best[trial.number] = (reached or len(trial.epochs), gain)
            if len(self._best) > _BEST_SEEN:
                del self._best[min(self._best, key=self._best.__getitem__)]

    def ask(self, number: int) -> Params | None:
        """Parameters that no trial has had, or None if the space is used up.

        The seed is the study's, so a repeated point would only repeat its curve.
        """
        return next((p for p in self._candidates(number) if not self._was_tried(p)), None)

    def _was_tried(self, params: Params) -> bool:
        # A builder reads some of what is proposed, and those it reads decide the rest.
        return any(
            all(name in params for name in names)
            and tuple(identity(params[name]) for name in names) in seen
            for names, seen in self._tried.items()
        )

    def _candidates(self, number: int) -> Iterator[Params]:
        for given in self._initial:
            if not self._was_tried_with(given):
                yield self._complete(number, given)
        sampler = self._config.search.sampler
        if sampler in ("forest", "bayesian") and self._knows_enough():
            yield self._by_forest(number) if sampler == "forest" else self._by_tpe(number)
        elif sampler in ("forest", "bayesian", "sobol"):
            yield self._complete(number, next(p for n, p in self._sobol_points if n >= number))
        if sampler != "grid":
            for redraw in range(_REDRAWS):
                yield self._complete(number, {}, redraw)
        # `yield from` would close the shared iterator when this one is dropped.
        for point in self._grid_points:  # noqa: UP028
            yield point

    def _was_tried_with(self, given: Params) -> bool:
        wanted = {(name, identity(value)) for name, value in given.items()}
        points = (trial.proposal or trial.params for trial in self._trials.values())
        return any(wanted <= {(k, identity(v)) for k, v in point.items()} for point in points)

    def _complete(self, number: int, given: Params, redraw: int = 0) -> Params:
        def pick(name: str) -> Any:
            if name in given:
                return given[name]
            return draw(self._config.seed, number, name, self._space.domains[name], redraw)

        return self._space.choose(pick)

    def _grid(self) -> Iterator[Params]:
        """A grid's points. For other samplers, the last few of a finite space."""
        branches = self._run.findings.branches
        if branches is None and not self._run.findings.declared:
            finite = all(domain.size for domain in self._space.domains.values())
            if finite or self._config.search.sampler == "grid":
                branches = branches_of(self._space)
        if branches:
            grid = Grid(branches)
            yield from map(grid.point, range(grid.size))

    def _sobol(self, domains: dict[str, Domain]) -> Iterator[Params]:
        axes = {name: distribution(domains[name]) for name in sorted(domains)}
        axes = {name: axis for name, axis in axes.items() if not axis.single()}
        with warnings.catch_warnings(action="ignore"):  # it is marked experimental
            sampler = optuna.samplers.QMCSampler(scramble=True, seed=self._config.seed)
        study = optuna.create_study()  # holds the position in the sequence
        while True:
            point = sampler.sample_relative(study, _NO_TRIAL, axes)
            yield {name: decode(domains[name], value) for name, value in point.items()}

    def _knows_enough(self) -> bool:
        searched = sum(domain.size != 1 for domain in self._space.domains.values())
        return len(self._best) >= min(10, max(5, searched + 2))

    def _shown(self, number: int) -> list[Trial]:
        wanted = sorted({*self._best, *range(number - _LATEST_SEEN, number)})
        return [self._trials[n] for n in wanted if n in self._trials]

    def _by_forest(self, number: int) -> Params:
        trials = [trial for trial in self._shown(number) if trial.epochs or trial.ended]
        for trial in (trial for trial in trials if trial.number not in self._seen):
            gains = self._run.ranking.gains(trial)
            self._seen[trial.number] = forest.Seen.of(self._space, trial.params, gains)
        seen = [self._seen[trial.number] for trial in trials]
        return forest.choose(self._space, seen, number, _seed(self._config.seed, number))

    def _by_tpe(self, number: int) -> Params:
        sampler = optuna.samplers.TPESampler(
            seed=_seed(self._config.seed, number), n_startup_trials=0, constant_liar=True
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials(map(self._as_optuna, self._shown(number)))
        trial = study.ask()

        def pick(name: str) -> Any:
            domain = self._space.domains[name]
            axis = distribution(domain)
            if isinstance(axis, IntDistribution):
                return decode(domain, trial.suggest_int(name, axis.low, axis.high, log=axis.log))
            if isinstance(axis, FloatDistribution):
                return decode(domain, trial.suggest_float(name, axis.low, axis.high, log=axis.log))
            return decode(domain, trial.suggest_categorical(name, range(domain.size or 0)))

        return self._space.choose(pick)

    def _as_optuna(self, trial: Trial) -> FrozenTrial:
        """TPE ranks completed trials first, then pruned ones by how far they got, then the rest."""
        domains = {
            name: domain
            for name, domain in self._space.domains.items()
            if name in trial.params and domain.holds(trial.params[name])
        }
        best = self._run.ranking.best_epoch(trial)
        gain = self._run.ranking.gain(trial, best) if best else None
        state = TrialState.COMPLETE if trial.status == "completed" else TrialState.PRUNED
        return optuna.trial.create_trial(
            state=state if trial.epochs or trial.ended else TrialState.RUNNING,
            value=gain,
            intermediate_values={} if gain is None else {len(trial.epochs): gain},
            params={name: encode(domain, trial.params[name]) for name, domain in domains.items()},
            distributions={name: distribution(domain) for name, domain in domains.items()},
        )
