"""Counts what a held-out split shares with the images that a model is made from."""

from dataclasses import dataclass

import numpy as np

from trainables.data.cache import Rows
from trainables.data.images import TEST, TRAINING, VALIDATION, Sides


@dataclass(frozen=True)
class Overlap:
    split: str  # validation or test
    copies: int  # its images that are identical to one on the other side
    groups: int  # that are on both sides
    images: int  # its images that are such copies or in such groups
    size: int

    def __str__(self) -> str:
        other = "training" if self.split == "validation" else "training or validation"
        found = []
        if self.groups:
            groups = "1 group is" if self.groups == 1 else f"{self.groups:,} groups are"
            found.append(f"{groups} in both {self.split} and {other}")
        if self.copies:
            verb = "is a copy" if self.copies == 1 else "are copies"
            found.append(
                f"{self.copies:,} of {self.size:,} {self.split} images {verb} from {other}"
            )
        return ", and ".join(found)


def overlaps(rows: Rows, sides: Sides) -> list[Overlap]:
    """With folds, validation is the first fold."""
    found = []
    for split, own, other in (
        ("validation", sides == VALIDATION, (sides >= TRAINING) & (sides != VALIDATION)),
        ("test", sides == TEST, sides >= TRAINING),
    ):
        is_copy = np.isin(rows.copies[own], rows.copies[other])
        groups = rows.groups[own]
        is_shared = (groups >= 0) & np.isin(groups, rows.groups[other])
        if images := int(np.sum(is_copy | is_shared)):
            shared = len(np.unique(groups[is_shared]))
            found.append(Overlap(split, int(is_copy.sum()), shared, images, len(groups)))
    return found
