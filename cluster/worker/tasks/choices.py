"""Answers a builder's `hp` calls for one trial, and notes what it asked."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

from cluster.config.space.conditions import Params
from cluster.config.space.domains import Domain
from cluster.search.samplers.random import draw
from cluster.store.records import Run, Trial
from trainables.models.shared_parameters import LOOP

DOMAIN: TypeAdapter[Domain] = TypeAdapter(Domain)


def loop_values(params: Mapping[str, Any], declared: Mapping[str, Domain]) -> Params:
    """The values that are ours to apply. A builder that declares `flip` applies it itself."""
    return {p.name: params[p.name] for p in LOOP if p.name in params and p.name not in declared}


class Choices:
    def __init__(self, run: Run, trial: Trial) -> None:
        self._run, self._number = run, trial.number
        self._offered = (trial.proposal or {}) | trial.params
        given = {name: value for name, value in self._offered.items() if name in run.config.space}
        self.loop = loop_values(given, run.findings.declared)
        self.params = dict(trial.params if trial.epochs else self.loop)
        self.declared = dict(trial.declared)

    def __call__(self, name: str, declaration: dict[str, Any] | None, default: Any) -> Any:
        if name in self._run.config.space and name in self._offered:
            value = self._offered[name]
        elif declaration is None:
            raise KeyError(f"{name} is not active in this trial")
        else:
            domain = self.declared[name] = DOMAIN.validate_python(declaration)
            # The sampler may not know the name yet, or may know it with another range.
            if name in self._offered and domain.holds(self._offered[name]):
                value = self._offered[name]
            else:
                value = draw(self._run.config.seed, self._number, name, domain)
        self.params[name] = value
        return value
