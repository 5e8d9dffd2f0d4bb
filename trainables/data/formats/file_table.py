"""One table of file names, with each row's file found."""

from dataclasses import dataclass
from posixpath import dirname
from typing import Self

from trainables.data.columns import Columns
from trainables.data.formats import sheets
from trainables.data.formats.image_files import ImageFiles
from trainables.data.formats.label_columns import Layout, given
from trainables.data.formats.sheets import Sheet
from trainables.data.listing import Listing, split_of


@dataclass(frozen=True, eq=False)
class FileTable:
    name: str
    sheet: Sheet
    layout: Layout
    split: str  # that its name gives
    labels: list[str]  # empty where a row has none
    files: list[list[str]]  # for each row, the files that fit its name

    @classmethod
    def read(cls, listing: Listing, name: str, columns: Columns, images: ImageFiles) -> Self:
        sheet = sheets.read(listing, name, columns, images.has)
        layout = Layout.of(sheet, columns, images.has)
        split = split_of(name) if listing.is_folder else ""
        names, labels = sheet.columns[layout.image], layout.label_texts(sheet)
        words = layout.split_words(sheet) or [""] * len(names)
        meanings = {word: split_of(word) or split for word in set(words)}
        images.add_outside(names, base := dirname(sheet.path))
        files = images.find(names, base, [meanings[word] for word in words], labels)
        return cls(name, sheet, layout, split, labels, files)

    @property
    def groups(self) -> list[str] | None:
        return given(self.sheet.columns[self.layout.group]) if self.layout.group else None

    @property
    def paths(self) -> list[str]:
        """Empty for a row whose name fits no file, or several."""
        return [found[0] if len(found) == 1 else "" for found in self.files]
