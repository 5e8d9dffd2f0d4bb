"""The values that one parameter may take."""

import json
import math
from functools import cache
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    JsonValue,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)

from trainables.models import quoted


def _kinds(annotation: Any) -> set[Any]:
    """The types that a key takes, by itself or in a list."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return set(map(type, parts)) - {str}  # a word such as auto is never taken for a number
    if origin is Annotated:
        return _kinds(parts[0])
    return set().union(*map(_kinds, parts)) if parts else {annotation}


@cache
def _kinds_of_key(section: type[BaseModel], key: str) -> set[Any]:
    return _kinds(section.model_fields[key].annotation)


def _unquoted(value: Any, kinds: set[Any]) -> Any:
    if isinstance(value, list):
        return [_unquoted(item, kinds) for item in value]
    value = quoted.number(value) if kinds & {int, float} else value
    return quoted.boolean(value) if bool in kinds else value


class Section(BaseModel):
    """A part of the config. It refuses unknown keys and values of the wrong type."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _unquote(cls, value: Any, info: ValidationInfo) -> Any:
        """Where text does not fit, '16' is a number and 'true' a boolean."""
        kinds = _kinds_of_key(cls, info.field_name or "")
        return _unquoted(value, kinds) if kinds <= {int, float, bool, type(None)} else value


def identity(value: Any) -> str:
    """A key to compare values by. 1 and 1.0 share one, but unlike with `==`, true and 1 do not."""
    whole = isinstance(value, float) and value.is_integer()
    return json.dumps(int(value) if whole else value, sort_keys=True)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


class _Conditional(Section):
    when: dict[str, Annotated[list[JsonValue], BeforeValidator(_listed)]] = {}


class Choice(_Conditional):
    values: list[JsonValue]

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, entry: Any) -> Any:
        if not isinstance(entry, dict):
            return {"values": _listed(entry)}
        if "value" in entry and "values" not in entry:
            return {k: v for k, v in entry.items() if k != "value"} | {"values": [entry["value"]]}
        return entry

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.values:
            raise ValueError("the list is empty; give at least one value")
        seen = set()
        for key in map(identity, self.values):
            if key in seen:
                raise ValueError(f"{key} is listed twice")
            seen.add(key)
        return self

    @property
    def size(self) -> int:
        return len(self.values)

    def at(self, index: int) -> Any:
        return self.values[index]

    def index(self, value: Any) -> int | None:
        keys, key = list(map(identity, self.values)), identity(value)
        return keys.index(key) if key in keys else None

    def holds(self, value: Any) -> bool:
        return self.index(value) is not None

    def place(self, value: Any) -> float:
        """Where the value lies, from 0 to 1, on the scale that the parameter is drawn on."""
        return _place_by_index(self, value)

    def value_at(self, place: float) -> Any:
        return _value_by_index(self, place)

    def representative_values(self) -> list[Any]:
        """A few values that between them show what the parameter can do."""
        return list(self.values)

    def middle(self) -> Any:
        """The median if the values are numbers, and otherwise the first value."""
        return sorted(self.numbers)[len(self.numbers) // 2] if self.numbers else self.values[0]

    @property
    def numbers(self) -> list[float]:
        """The values if all are numbers, and otherwise an empty list."""
        numbers = [v for v in self.values if isinstance(v, int | float) and not isinstance(v, bool)]
        return numbers if len(numbers) == self.size else []

    def __str__(self) -> str:
        return ", ".join(v if isinstance(v, str) else json.dumps(v) for v in self.values)


class Range(_Conditional):
    min: int | float
    max: int | float
    log: bool = False
    step: int | float | None = None  # on a log scale, a factor
    points: Annotated[int, Field(ge=2, le=10_000)] | None = None
    reverse: bool = False  # a log scale that is dense near max

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max})")
        if self.log and self.min <= 0:
            raise ValueError(f"a log scale needs min above 0, not {self.min}")
        if self.reverse and not self.log:
            raise ValueError("reverse turns a log scale round; add log: true")
        if self.step is not None and self.points:
            raise ValueError("give step or points, not both")
        if self.step is not None and self.step <= (1 if self.log else 0):
            rule = "on a log scale it is a factor above 1" if self.log else "it must be above 0"
            raise ValueError(f"step is {self.step}, but {rule}")
        if self.points and len({self.at(n) for n in range(self.points)}) < self.points:
            raise ValueError(
                f"{self.min} to {self.max} does not give {self.points} distinct points"
            )
        if (self.size or 0) > 2**53:
            raise ValueError("the range has more than 2^53 values; use a larger step")
        return self

    @property
    def whole(self) -> bool:
        return type(self.min) is type(self.max) is type(self.step or 1) is int

    @property
    def stepped(self) -> bool:
        return bool(self.step or self.points)

    @property
    def size(self) -> int | None:
        """The number of values, or None for a continuous range."""
        if self.points:
            return self.points
        if self.step:
            steps = min(self._distance_from_min(self.max) / self._stride, 2.0**60)
            return math.floor(steps + 1e-9) + 1
        if self.whole or self.min == self.max:
            return int(self.max - self.min) + 1
        return None

    @property
    def _stride(self) -> float:
        """The distance between neighbouring values, on the range's own scale."""
        if self.points:
            return self._distance_from_min(self.max) / (self.points - 1)
        if self.step and self.log:
            return math.log(self.step)
        return self.step or 1

    def _distance_from_min(self, value: float) -> float:
        return math.log(value / self.min) if self.log else value - self.min

    def _value_at_distance(self, distance: float) -> Any:
        return self.mirrored(self.min * math.exp(distance) if self.log else self.min + distance)

    def mirrored(self, value: Any) -> Any:
        """Under `reverse`, the value reflected about the middle of the range."""
        if not self.reverse:
            return value
        return min(max(self.max + self.min - value, self.min), self.max)

    def at(self, index: int) -> Any:
        if not self.stepped:
            return self.min + index
        value = self._value_at_distance(index * self._stride)
        if self.whole:
            return round(value)
        if abs(value) < 1e-12 * abs(self.min):  # zero, but for rounding error
            return 0.0
        # Twelve digits give 0.3 where the arithmetic gives 0.30000000000000004.
        return float(f"{value:.12g}")

    def index(self, value: Any) -> int | None:
        if self.size is None or not self._spans(value):
            return None
        index = self._nearest_index(value, self.size)
        return index if math.isclose(self.at(index), value, rel_tol=1e-11) else None

    def nearest(self, value: float) -> Any:
        value = min(max(value, self.min), self.max)
        return float(value) if self.size is None else self.at(self._nearest_index(value, self.size))

    def _nearest_index(self, value: float, size: int) -> int:
        near = (
            self._distance_from_min(self.mirrored(value)) / self._stride
            if self.stepped
            else value - self.min
        )
        # Rounding to whole numbers can move a value towards its neighbour's place.
        around = {min(max(round(near) + offset, 0), size - 1) for offset in (-1, 0, 1)}
        return min(sorted(around), key=lambda index: abs(self.at(index) - value))

    def _spans(self, value: Any) -> bool:
        if type(value) not in (int, float):
            return False
        slack = 1e-11 * abs(value) if self.stepped else 0
        return bool(self.min - slack <= value <= self.max + slack)

    def holds(self, value: Any) -> bool:
        return self._spans(value) if self.size is None else self.index(value) is not None

    def place(self, value: Any) -> float:
        if self.stepped:
            return _place_by_index(self, value)
        return self._distance_from_min(self.mirrored(value)) / (
            self._distance_from_min(self.max) or 1
        )

    def value_at(self, place: float) -> Any:
        if self.stepped or (self.whole and not self.log):
            return _value_by_index(self, place)
        return self.nearest(self._value_at_distance(place * self._distance_from_min(self.max)))

    def representative_values(self) -> list[Any]:
        if self.size is None:
            return [self.min, (self.min + self.max) / 2, self.max]
        return [self.at(index) for index in sorted({0, self.size // 2, self.size - 1})]

    def middle(self) -> Any:
        halfway = math.sqrt(self.min * self.max) if self.log else (self.min + self.max) / 2
        return self.nearest(self.mirrored(halfway))

    def unreached_bound(self) -> str | None:
        """A warning if the steps never reach the far bound."""
        last = self.representative_values()[-1]
        bound = self.min if self.reverse else self.max
        if not self.step or math.isclose(last, bound):
            return None
        return f"steps of {self.step} end at {last} and never reach {bound}"

    def __str__(self) -> str:
        parts = [f"{self.min} to {self.max}"]
        if self.log:
            parts.append("log scale")
        if self.reverse:
            parts.append("dense near max")
        if self.step:
            parts.append(f"factor {self.step}" if self.log else f"step {self.step}")
        if self.points:
            parts.append(f"{self.points} points")
        return ", ".join(parts)


def _place_by_index(domain: Choice | Range, value: Any) -> float:
    """Each value owns an equal part of 0 to 1, and this is the middle of its part."""
    return ((domain.index(value) or 0) + 0.5) / (domain.size or 1)


def _value_by_index(domain: Choice | Range, place: float) -> Any:
    size = domain.size or 1
    return domain.at(min(int(place * size), size - 1))


def _kind(entry: Any) -> str:
    ranged = isinstance(entry, dict) and not {"value", "values"} & set(entry)
    return "<range>" if ranged or isinstance(entry, Range) else "<choice>"


Domain = Annotated[
    Annotated[Choice, Tag("<choice>")] | Annotated[Range, Tag("<range>")], Discriminator(_kind)
]
