"""The error for input that the user must mend."""

from collections.abc import Iterable
from difflib import get_close_matches

from trainables.credentials import redact


class ExplainedError(Exception):
    """Its message is all that the user is shown, and holds no credentials."""

    def __init__(self, message: object) -> None:
        super().__init__(redact(str(message)))


class InputError(ExplainedError):
    """Bad config, data or arguments. The message says where, what and how to mend it."""


class InfeasibleError(ExplainedError):
    """No model has these values. It fails one trial, and says nothing about the others."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """The tail of a message about an unknown word: its near match, or else every choice."""
    choices = list(known)
    if close := get_close_matches(word.lower(), choices, n=1):
        return f"did you mean {close[0]}?"
    return f"choose from {', '.join(choices)}"
