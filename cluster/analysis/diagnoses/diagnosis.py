"""One finding, with its evidence and what to do about it."""

from dataclasses import dataclass, field
from typing import Any

from cluster.config.space.domains import Domain


@dataclass(frozen=True)
class Diagnosis:
    kind: str
    headline: str
    evidence: str
    next_step: str
    # What `suggest` changes for it: entries of the space, keys of `search`, and the objective.
    space: dict[str, Domain] = field(default_factory=dict)
    search: dict[str, Any] = field(default_factory=dict)
    objective: str | None = None

    def __str__(self) -> str:
        return f"{self.headline}. {self.evidence} {self.next_step}"


class TooLittleError(Exception):
    """A check cannot tell. The message says what it lacks."""


def require(count: int, least: int, what: str) -> None:
    if count < least:
        raise TooLittleError(
            f"it takes {least} {what}, and there {'is' if count == 1 else 'are'} {count}"
        )
