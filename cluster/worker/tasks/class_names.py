"""Checks the classes that a space names against those of the data."""

from collections.abc import Mapping

from cluster.config.space.builtin import errors_prefixed
from cluster.config.space.domains import Domain
from trainables.data.images import DataShape
from trainables.models.class_weight import by_index


def require_known_classes(domains: Mapping[str, Domain], shape: DataShape) -> None:
    """Not for a builder that declares `class_weight`, since the values then mean what it likes."""
    values = domains["class_weight"].representative_values() if "class_weight" in domains else []
    with errors_prefixed("space.class_weight"):
        for value in values:
            if isinstance(value, Mapping):
                by_index(value, shape.class_names)
