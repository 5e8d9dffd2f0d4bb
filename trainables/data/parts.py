"""What every format's reader returns: labels in memory, and images still to be read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pyarrow import fs

from trainables.data.images import Mask
from trainables.data.listing import is_split_name, split_of
from trainables.errors import InputError

# Where an image is, in words, and its bytes; or its path, and the file system that holds it.
Encoded = tuple[str, bytes | fs.FileSystem]


@dataclass(frozen=True)
class EncodedImages:
    read: Callable[[], Iterable[Encoded]]

    def only(self, kept: Mask) -> Self:
        return replace(self, read=lambda: compress(self.read(), kept))


@dataclass(frozen=True)
class ArrayImages:
    """`read` gives a few images at a time, with channels last, as uint8 or uint16."""

    image: tuple[int, ...]
    read: Callable[[], Iterable[NDArray[Any]]]

    @classmethod
    def of_array(cls, images: NDArray[Any]) -> Self:
        return cls(images.shape[1:], lambda: [images])

    def only(self, kept: Mask) -> Self:
        return replace(self, read=partial(self._read_only, kept))

    def _read_only(self, kept: Mask) -> Iterator[NDArray[Any]]:
        start = 0
        for chunk in self.read():
            yield chunk[kept[start : start + len(chunk)]]
            start += len(chunk)


@dataclass(frozen=True)
class Part:
    origin: str  # for messages
    split: str  # train, validation, test, or empty if its name does not say
    labels: list[Any]  # None for an image that has none
    images: EncodedImages | ArrayImages
    class_names: Sequence[str] | None = None
    groups: list[Any] | None = None
    notes: tuple[str, ...] = ()  # on what the reader has passed over
    columns: dict[str, str] = field(default_factory=dict)  # the one that was read for each role

    def only(self, kept: Mask) -> Self:
        if kept.all():
            return self
        return replace(
            self,
            labels=list(compress(self.labels, kept)),
            images=self.images.only(kept),
            groups=self.groups and list(compress(self.groups, kept)),
        )

    def by_split(self, column: str, values: Sequence[Any]) -> list[Self]:
        """A part for each value in a column that gives each row's split."""
        words = np.array(["" if v is None else str(v).strip().lower() for v in values], object)
        found = dict.fromkeys(words)
        if any(found) and not (self.split or any(map(split_of, found))):
            raise InputError(
                f"{self.origin}: {column} holds {', '.join(map(repr, list(found)[:5]))}, but a "
                "split is train, val or test; mend it, or set data.columns.split: false"
            )
        return [
            replace(
                self.only(words == word),
                origin=f"{self.origin} ({column} {word or 'blank'})",
                split=split_of(word) or ("" if word else self.split),
            )
            for word in found
        ]


def names_splits(column: str, values: Iterable[Any]) -> bool:
    """A column called `dataset` or `set` may as well say which hospital an image is from."""
    return "split" in column.lower() or any(is_split_name(str(value)) for value in set(values))
