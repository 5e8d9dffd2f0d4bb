"""A parameter's values as Optuna sees them."""

from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from cluster.config.space.domains import Choice, Domain

optuna.logging.set_verbosity(optuna.logging.WARNING)
# Optuna's samplers want a study and a trial even where they use neither.
UNUSED_STUDY = optuna.create_study()
UNUSED_TRIAL = optuna.trial.create_trial(state=optuna.trial.TrialState.RUNNING)


def distribution(domain: Domain) -> BaseDistribution:
    """Choices and steps are sampled by position, which keeps their types and their order."""
    if isinstance(domain, Choice):
        return CategoricalDistribution(range(domain.size))
    if domain.stepped and domain.size:
        return IntDistribution(0, domain.size - 1)
    if domain.whole:
        return IntDistribution(int(domain.min), int(domain.max), log=domain.log)
    return FloatDistribution(domain.min, domain.max, log=domain.log)


def decode(domain: Domain, sampled: Any) -> Any:
    if isinstance(domain, Choice) or domain.stepped:
        return domain.at(sampled)
    value = int(sampled) if domain.whole else float(sampled)
    clipped = min(max(value, domain.min), domain.max)  # a log scale rounds past its ends
    return domain.mirrored(clipped)


def encode(domain: Domain, value: Any) -> Any:
    if isinstance(domain, Choice) or domain.stepped:
        return domain.index(value)
    return domain.mirrored(value)
