"""Reads a parameter's quoted number or boolean as such, where its domain has no such text."""

from collections.abc import Callable, Mapping
from typing import Any

from cluster.config.schema import Config
from cluster.config.space import builtin
from cluster.config.space.domains import Choice, Domain, Range
from trainables.models import quoted
from trainables.models.parameters import Parameters
from trainables.models.shared_parameters import LOOP


def as_in(domain: Domain | None, value: Any) -> Any:
    """The value as the domain's own kind. Where text may be meant, it stays text."""
    if isinstance(domain, Range):
        return quoted.number(value)
    return quoted.like(domain.values, value) if domain else value


def references(config: Config, declared: Mapping[str, Domain]) -> Config:
    """With the values of each `when` and of `search.initial` as their parameters' own kind."""
    known = {**declared, **config.space}
    space = {}
    for name, domain in config.space.items():
        when = {p: [as_in(known.get(p), v) for v in values] for p, values in domain.when.items()}
        space[name] = domain.model_copy(update={"when": when}) if when else domain
    initial = [
        {name: as_in(known.get(name), value) for name, value in point.items()}
        for point in config.search.initial
    ]
    search = config.search.model_copy(update={"initial": initial}) if initial else config.search
    return config.model_copy(update={"space": space, "search": search})


def for_builder(config: Config, declared: Mapping[str, Domain]) -> Config:
    """With each parameter's choices as the kind that the builder, or else the loop, declares."""
    if config.trainable:
        return config
    loop, space = Parameters(*LOOP), dict(config.space)
    for name, domain in config.space.items():
        if not isinstance(domain, Choice):
            continue
        with builtin.errors_prefixed(f"space.{name}"):
            read = _reader(name, declared, loop)
            space[name] = builtin.rebuilt(domain, values=list(map(read, domain.values)))
    return references(config.model_copy(update={"space": space}), declared)


def _reader(name: str, declared: Mapping[str, Domain], loop: Parameters) -> Callable[[Any], Any]:
    parameter = loop.find(name)
    if name in declared or parameter is None or parameter.kind is str:
        return lambda value: as_in(declared.get(name), value)
    return quoted.boolean if parameter.kind is bool else quoted.number
