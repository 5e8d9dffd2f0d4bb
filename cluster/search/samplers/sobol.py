"""A scrambled Sobol sequence, which covers the space more evenly than random draws."""

import warnings
from collections.abc import Iterator

import optuna

from cluster.config.schema import Config
from cluster.config.space.conditions import Params, Space
from cluster.config.space.domains import Domain
from cluster.search.samplers.coding import UNUSED_TRIAL, decode, distribution
from cluster.search.samplers.sampler import Sampler


class SobolSampler(Sampler):
    """Trial n gets the nth point, so a continued study goes on with the same sequence."""

    def __init__(self, config: Config, space: Space) -> None:
        super().__init__(config, space)
        self._points = enumerate(_sequence(dict(space.domains), config.seed))

    def ask(self, number: int) -> Params:
        return next(point for position, point in self._points if position >= number)


def _sequence(domains: dict[str, Domain], seed: int) -> Iterator[Params]:
    axes = {name: distribution(domains[name]) for name in sorted(domains)}
    axes = {name: axis for name, axis in axes.items() if not axis.single()}
    with warnings.catch_warnings(action="ignore"):  # it is marked experimental
        sampler = optuna.samplers.QMCSampler(scramble=True, seed=seed)
    study = optuna.create_study()  # holds the position in the sequence
    while True:
        point = sampler.sample_relative(study, UNUSED_TRIAL, axes)
        yield {name: decode(domains[name], value) for name, value in point.items()}
