"""Hyperparameter search for Keras image classifiers. Each function does what its command does."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tunefleet.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """The API is imported on first use, which keeps `tunefleet --help` quick."""
    if name in ("cli", "api") or (name.startswith("__") and name != "__all__"):
        raise AttributeError(name)
    try:
        return getattr(import_module("tunefleet.api"), name)
    except AttributeError:
        raise AttributeError(f"module 'tunefleet' has no attribute {name!r}") from None


def __dir__() -> list[str]:
    return list(import_module("tunefleet.api").__all__)
