"""Which of a table's columns, or of an archive's arrays, holds what."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from trainables.errors import InputError, suggestion

Role = Literal["image", "label", "group", "split"]

_ID = "(id|uid|no|nr|number|name|code)?s?"
# Patterns for names in their plain form. Of several columns, the earliest match is taken.
_OBVIOUS: dict[Role, tuple[str, ...]] = {
    "image": (
        "(image|img)?(file)?paths?",
        "(image|img)?file(name)?s?",
        f"(image|img|photo|picture){_ID}",
        "name|id|idcode",
    ),
    "label": (
        "label",
        "labels",
        "finelabel",
        "(class|label|category)(name)?",
        "target",
        "diagnosis|dx|species|breed",
        "(class|label|category)(id|index|idx)|classes|y",
    ),
    "group": (
        f"(patient|subject|participant){_ID}",
        f"group{_ID}",
        "(person|case|lesion|slide|study|video)(id|uid)s?",
    ),
    "split": ("splits?", "set|subset|dataset|partition|usage|isvalid"),
}


@dataclass(frozen=True)
class Columns:
    """The config's choices. None takes an obvious name, and False takes no column."""

    image: str | None = None
    label: str | None = None
    group: str | Literal[False] | None = None
    split: str | Literal[False] | None = None

    def find(self, role: Role, names: Sequence[str], origin: str) -> str | None:
        wanted = getattr(self, role)
        found = self.candidates(role, names)
        if wanted and not found:
            raise InputError(
                f"{origin} has no {wanted}, which data.columns.{role} names; "
                f"{suggestion(wanted, names)}"
            )
        return found[0] if found else None

    def candidates(self, role: Role, names: Sequence[str]) -> list[str]:
        """The likeliest first."""
        wanted = getattr(self, role)
        if wanted is False:
            return []
        if wanted in names:
            return [wanted]
        if wanted:
            return [name for name in names if plain(name) == plain(wanted)]
        taken = {plain(name) for name in vars(self).values() if name}
        free = [name for name in names if plain(name) not in taken]
        return [n for pattern in _OBVIOUS[role] for n in free if re.fullmatch(pattern, plain(n))]


def plain(name: str) -> str:
    """Patient ID, patient_id and PatientID are one name."""
    return re.sub(r"[\W_]+", "", name.casefold())


def unread_note(kind: str, names: Iterable[str]) -> tuple[str, ...]:
    """One of them may be the group that the user counts on, so none is dropped in silence."""
    listed = list(dict.fromkeys(name for name in names if name))
    if not listed:
        return ()
    shown = ", ".join(listed[:30]) + (f" and {len(listed) - 30} more" if listed[30:] else "")
    return (f"{kind} not read: {shown}. If one holds patients or such, set data.columns.group",)
