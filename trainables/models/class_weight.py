"""The `class_weight` parameter: none, balanced, or a weight for each class."""

from collections.abc import Mapping, Sequence
from typing import Any

from trainables.errors import InputError, suggestion
from trainables.models.parameters import Parameter, Values

_WEIGHT = Parameter("weight", float, 1.0, "One class's weight", least=0)
_MOST_LISTED = 20


class _ClassWeight(Parameter):
    @property
    def allowed(self) -> str:
        return f"{super().allowed}, or a mapping from class to weight"

    def clean(self, value: Any) -> Any:
        if isinstance(value, Mapping) and value:
            return {str(key): _clean_weight(key, weight) for key, weight in value.items()}
        if value is None or isinstance(value, str):
            return super().clean(value or "none")
        raise InputError(f"got {value!r}, but it must be {self.allowed}")


CLASS_WEIGHT = _ClassWeight(
    "class_weight",
    str,
    "none",
    "Each class's weight in the training loss, as in Keras's `fit`; see "
    "[imbalanced classes](search.md#imbalanced-classes)",
    choices=("none", "balanced"),
    at_runtime=True,
)


def _clean_weight(key: Any, weight: Any) -> Any:
    try:
        return _WEIGHT.clean(weight)
    except InputError as error:
        raise InputError(f"the weight of {key}: {error}") from error


def is_weighted(values: Values) -> bool:
    return values.get("class_weight") not in (None, "none")


def by_index(weights: Mapping[str, float], class_names: Sequence[str]) -> dict[int, float]:
    """The keys are class names if they all can be, and otherwise indices, as in Keras."""
    indices = [str(index) for index in range(len(class_names))]
    for keys in (class_names, indices):
        index_of = {key: index for index, key in enumerate(keys)}
        if weights.keys() <= index_of.keys():
            return {index_of[key]: weight for key, weight in weights.items()}
    unknown = next((key for key in weights if key not in (*class_names, *indices)), None)
    if unknown is None:
        raise InputError("it mixes class names with indices; use one or the other")
    hint = suggestion(unknown, class_names)
    if hint.startswith("choose") and len(class_names) > _MOST_LISTED:
        hint = f"use a name such as {class_names[0]}, or an index up to {indices[-1]}"
    raise InputError(f"the data has no class {unknown}; {hint}")
