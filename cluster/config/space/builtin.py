"""Checks a space against a built-in model's declared parameters."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from cluster.config.space.domains import Choice, Domain
from trainables.errors import InputError, suggestion
from trainables.models import quoted
from trainables.models.parameters import Parameter, Parameters


@contextmanager
def errors_prefixed(key: str) -> Iterator[None]:
    """Put the config's key in front of any InputError that the block raises."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from error


def conform(domains: Mapping[str, Domain], parameters: Parameters) -> dict[str, Domain]:
    """The same domains, with each declared parameter's values in its own type and spelling."""
    cleaned = {}
    for name, domain in domains.items():
        with errors_prefixed(f"space.{name}.when"):
            when = {
                parent: [clean(parameters, parent, value) for value in values]
                for parent, values in domain.when.items()
            }
        with errors_prefixed(f"space.{name}"):
            parameter = parameters.find(name)
            conformed = _conform(domain, parameter) if parameter else domain
        cleaned[name] = conformed.model_copy(update={"when": when})
    return cleaned


def clean(parameters: Parameters, name: str, value: Any) -> Any:
    parameter = parameters.find(name)
    return parameter.clean(value) if parameter else value


def require_known(
    domains: Mapping[str, Domain], parameters: Parameters, model: str, also: Iterable[str] = ()
) -> None:
    for name in domains:
        if parameters.find(name) is None:
            hint = suggestion(name, [*also, *parameters.declared])
            raise InputError(f"space.{name}: {model} has no such parameter; {hint}")


def require_cutout_fits(domains: Mapping[str, Domain], image: tuple[int, ...]) -> None:
    sides = domains["cutout"].representative_values() if "cutout" in domains else [0]
    side = max(map(quoted.number, sides))
    if side > max(image[:2]):
        raise InputError(
            f"space.cutout: {side} is larger than the {image[1]}x{image[0]} images; lower it"
        )


def _conform(domain: Domain, parameter: Parameter) -> Domain:
    if isinstance(domain, Choice):
        return rebuilt(domain, values=[parameter.clean(value) for value in domain.values])
    if parameter.kind not in (int, float):
        raise InputError(f"it is not a number, so give a list from: {parameter.allowed}")
    step = None if domain.step is None else parameter.kind(domain.step)
    if step != domain.step:
        raise InputError(f"step is {domain.step}, but the parameter is a whole number")
    low, high = parameter.clean(domain.min), parameter.clean(domain.max)
    return rebuilt(domain, min=low, max=high, step=step)


def rebuilt(domain: Domain, **changes: Any) -> Domain:
    try:
        return domain.model_validate(domain.model_dump() | changes)
    except ValidationError as error:
        raise InputError(error.errors()[0]["ctx"]["error"]) from error
