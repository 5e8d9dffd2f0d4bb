"""What a table of file names says of each image: its file, label, group and split."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from trainables.data.columns import Columns, plain
from trainables.data.formats.folders import IMAGE_SUFFIXES
from trainables.data.formats.sheets import Sheet
from trainables.data.parts import names_splits
from trainables.errors import InputError

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?"}
_SAMPLED_ROWS = 500
_WHOLE = r"\d{1,15}([.,]0+)?"


@dataclass(frozen=True)
class Layout:
    """The columns of a table that are read."""

    image: str
    labels: tuple[str, ...]  # one, or one for each class, or none
    group: str | None
    split: str | None

    @classmethod
    def of(cls, sheet: Sheet, columns: Columns, is_image: Callable[[str], bool]) -> Self:
        image = _image_column(sheet, columns, is_image)
        others = [name for name in sheet.columns if name != image]
        group, split, label = (
            next(iter(columns.candidates(role, others)), None)
            for role in ("group", "split", "label")
        )
        if split and not (
            columns.split or plain(split) == "isvalid" or names_splits(split, sheet.columns[split])
        ):
            split = None
        rest = [name for name in others if name not in (group, split)]
        if label or columns.label:
            return cls(image, (label,) if label else (), group, split)
        return cls(image, tuple(rest if len(rest) == 1 else _one_hot(sheet, rest)), group, split)

    def has_named_labels(self, columns: Columns) -> bool:
        """False if its label column is merely the one that was left."""
        return len(self.labels) > 1 or bool(columns.candidates("label", self.labels))

    def split_words(self, sheet: Sheet) -> list[str] | None:
        if self.split and plain(self.split) == "isvalid":  # as in fastai
            return ["val" if _is_set(cell) else "train" for cell in sheet.columns[self.split]]
        return given(sheet.columns[self.split]) if self.split else None

    def unread(self, sheet: Sheet) -> list[str]:
        read = (self.image, *self.labels, self.group, self.split)
        return [name for name in sheet.columns if name not in read]

    def label_texts(self, sheet: Sheet) -> list[str]:
        """Empty where a row has no label."""
        if len(self.labels) == 1:
            return given(sheet.columns[self.labels[0]])
        found = [""] * len(sheet.lines)
        for name in self.labels:
            for row, cell in enumerate(sheet.columns[name]):
                found[row] = name if _is_set(cell) else found[row]
        return found


def given(cells: Sequence[str]) -> list[str]:
    return ["" if cell.casefold() in _MISSING else cell for cell in cells]


def _image_column(sheet: Sheet, columns: Columns, is_image: Callable[[str], bool]) -> str:
    names = list(sheet.columns)
    if columns.image:
        return columns.find("image", names, sheet.path) or ""
    step = max(1, len(sheet.lines) // _SAMPLED_ROWS)
    # Distinct names, since labels 0 and 1 may be the names of files too.
    found = {name: sum(map(is_image, set(cells[::step]))) for name, cells in sheet.columns.items()}
    most = max(found.values(), default=0)
    good = [name for name in names if most and 2 * found[name] > most]
    # 40.png is surely a file's name, where 1 may be only the row's number.
    good = [n for n in good if sheet.columns[n][0].lower().endswith(IMAGE_SUFFIXES)] or good
    most = max((found[name] for name in good), default=0)
    if obvious := columns.candidates("image", good):
        return obvious[0]
    if len(best := [name for name in good if found[name] == most]) == 1:
        return best[0]
    if best:
        raise InputError(
            f"{sheet.path}: both {best[0]} and {best[1]} name images; set data.columns.image"
        )
    first_row = ", ".join(cell for cells in sheet.columns.values() for cell in cells[:1])
    raise InputError(
        f"{sheet.path} names no image that is in or below its folder; set data.images to the "
        f"images' folder. Its first row is: {first_row:.200}"
    )


def _is_set(cell: str) -> bool:
    return cell.casefold() in ("1", "1.0", "1,0", "true")


def _one_hot(sheet: Sheet, names: list[str]) -> list[str]:
    """The columns of 0 and 1, if each row has exactly one of them set."""
    flags = {"0", "0.0", "0,0", "false", "1", "1.0", "1,0", "true"}
    binary = [name for name in names if {c.casefold() for c in sheet.columns[name]} <= flags]
    rows = zip(*(sheet.columns[name] for name in binary), strict=True)
    return binary if binary[1:] and all(sum(map(_is_set, row)) == 1 for row in rows) else []


def label_values(texts: Sequence[str], origin: str) -> tuple[dict[str, Any], list[str]]:
    """The label that each text stands for, and notes on those that are merged."""
    counts = Counter(text for text in texts if text)
    if all(re.fullmatch(_WHOLE, text) for text in counts):  # so that 10 comes after 9
        return {text: int(re.split("[.,]", text)[0]) for text in counts}, []
    spellings: dict[str, str] = {}
    values, notes = {}, []
    for text, _ in counts.most_common():
        values[text] = usual = spellings.setdefault(text.casefold(), text)
        if usual != text and len(text) < 3:  # letters and genotypes, where case has a meaning
            raise InputError(
                f"{origin}: the labels {usual} and {text} differ only in case; spell them alike, "
                "or rename one if they are two classes"
            )
        if usual != text:
            notes.append(f"the label {text} is read as {usual}")
    return values, notes
