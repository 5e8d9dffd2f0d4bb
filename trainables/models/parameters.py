"""How a built-in parameter is declared. Validation and the docs' tables derive from that."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from trainables.errors import InputError, suggestion
from trainables.models import quoted

Values = Mapping[str, Any]

_LAYER_NAME = re.compile(r"(\w+)_([1-9]\d{0,2})")


@dataclass(frozen=True)
class Condition:
    """When a parameter is read. `inputs` are glob patterns of the names that `test` looks at."""

    text: str
    inputs: tuple[str, ...]
    test: Callable[[Values], bool]
    # Names that `test` looks at too, unless the config makes them depend on this parameter.
    optional_inputs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: type
    default: Any
    help: str
    least: float | None = None
    above: float | None = None
    most: float | None = None
    below: float | None = None
    choices: tuple[str, ...] = ()
    read_when: Condition | None = None
    # When the value has no effect. If that holds in every trial, the text is the config's error.
    no_effect_when: Condition | None = None
    # If `<name>_<n>` sets it for layer n: the parameters whose product is the number of layers.
    layers: tuple[str, ...] = ()
    # Its value is an input of the compiled step, so trials that differ in it can share a step.
    at_runtime: bool = False
    capacity: int = 0  # 1 if raising it lets the model fit more, and -1 if less

    @property
    def allowed(self) -> str:
        if self.choices:
            return ", ".join(self.choices)
        if self.kind is bool:
            return "true or false"
        bounds = {"at least": self.least, "above": self.above}
        bounds |= {"at most": self.most, "below": self.below}
        limits = " and ".join(f"{word} {at:g}" for word, at in bounds.items() if at is not None)
        return f"{'a whole number' if self.kind is int else 'a number'}, {limits}"

    def clean(self, value: Any) -> Any:
        """The value in its declared type and spelling."""
        if value is None and self.default is None:
            return None
        if self.choices:
            if (word := str(value).strip().lower()) in self.choices:
                return word
            raise InputError(f"{value} is not known; {suggestion(word, self.choices)}")
        if self.kind in (bool, int, float):
            value = quoted.boolean(value) if self.kind is bool else quoted.number(value)
        if self.kind is bool and isinstance(value, bool):
            return value
        if self.kind is not bool and self._admits(value):
            return self.kind(value)
        raise InputError(f"got {value!r}, but it must be {self.allowed}")

    def _admits(self, value: Any) -> bool:
        return (
            (type(value) is int or (type(value) is float and math.isfinite(value)))
            and (self.kind is float or value == int(value))
            and (self.least is None or value >= self.least)
            and (self.above is None or value > self.above)
            and (self.most is None or value <= self.most)
            and (self.below is None or value < self.below)
        )


def _layer_count(parameter: Parameter, values: Values) -> int:
    return math.prod(int(values[name]) for name in parameter.layers)


def per_layer(parameter: Parameter) -> Parameter:
    """The parameter, read only while some layer has no `<name>_<n>` of its own."""
    name = parameter.name

    def test(values: Values) -> bool:
        count = _layer_count(parameter, values)
        return any(f"{name}_{n}" not in values for n in range(1, count + 1))

    text = f"some layer has no {name}_N"
    return replace(parameter, read_when=Condition(text, (*parameter.layers, f"{name}_*"), test))


def _one_layer(shared: Parameter, number: int) -> Parameter:
    text = f"{' x '.join(shared.layers)} is at least {number}"
    condition = Condition(
        text, shared.layers, lambda values: _layer_count(shared, values) >= number
    )
    return replace(shared, name=f"{shared.name}_{number}", read_when=condition, layers=())


def among(name: str, *choices: str) -> Condition:
    return Condition(f"{name} is {' or '.join(choices)}", (name,), lambda v: v[name] in choices)


def at_least(name: str, bound: int) -> Condition:
    return Condition(f"{name} is at least {bound}", (name,), lambda v: bool(v[name] >= bound))


def tapers(name: str, *layers: str) -> Condition:
    """When a factor such as `growth` is read: a layer past the first block has no `<name>_<n>`."""

    def test(values: Values) -> bool:
        count = math.prod(values[factor] for factor in layers)
        first = count // max(1, values[layers[0]]) + 1
        return any(f"{name}_{n}" not in values for n in range(first, count + 1))

    text = f"{layers[0]} is at least 2, and a later layer has no {name}_N"
    return Condition(text, (*layers, f"{name}_*"), test)


def is_set(name: str) -> Condition:
    return Condition(f"{name} is true", (name,), lambda v: bool(v[name]))


class Parameters:
    """The parameters that one model reads."""

    def __init__(self, *declared: Parameter, **defaults: Any) -> None:
        self.declared = {
            p.name: replace(p, default=defaults.get(p.name, p.default)) for p in declared
        }

    def find(self, name: str) -> Parameter | None:
        if (match := _LAYER_NAME.fullmatch(name)) and name not in self.declared:
            shared = self.declared.get(match[1])
            return _one_layer(shared, int(match[2])) if shared and shared.layers else None
        return self.declared.get(name)

    def with_defaults(self, params: Values) -> dict[str, Any]:
        return {name: p.default for name, p in self.declared.items()} | dict(params)
