"""The error for input that the user must mend."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches

from trainables.credentials import redact


class ExplainedError(Exception):
    """Its message is all that the user is shown, and holds no credentials."""

    def __init__(self, message: object) -> None:
        super().__init__(redact(str(message)))


class InputError(ExplainedError):
    """Bad config, data or arguments. The message says where, what and how to mend it."""


class SettingError(InputError):
    """The config does not suit some of a builder's models, so the whole study is refused."""


class ExportError(ExplainedError):
    """An export would not be the model that was scored."""


class InfeasibleError(ExplainedError):
    """No model has these values. It fails one trial, and says nothing about the others."""


class NotResumableError(ExplainedError):
    """A checkpoint lacks some of a trial's state, so the trial must train again from its start."""


class FitEndedError(Exception):
    """An epoch was asked of a user's `fit` that has no more."""

    def __init__(self, last_metrics: Mapping[str, float]) -> None:
        self.last_metrics = last_metrics


def suggestion(word: str, known: Iterable[str]) -> str:
    """The tail of a message about an unknown word: its near match, or else every choice."""
    choices = list(known)
    if close := get_close_matches(word.lower(), choices, n=1):
        return f"did you mean {close[0]}?"
    return f"choose from {', '.join(choices)}"
