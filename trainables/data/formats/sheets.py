"""A CSV, TSV or Parquet file as columns of text, however a spreadsheet has saved it."""

import csv
import io
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from trainables.data.columns import Columns
from trainables.data.formats.folders import IMAGE_SUFFIXES
from trainables.data.listing import Listing
from trainables.errors import InputError

SUFFIXES = (".csv", ".tsv", ".parquet", "metadata.jsonl")  # the last is Hugging Face's
_SEPARATORS = "\t;,|"  # the first of equals wins, and a comma may as well be a decimal mark
_FIRST_ROWS, _FIRST_BYTES = 200, 1 << 18

_Row = tuple[int, list[str]]  # its line, and its cells


@dataclass(frozen=True)
class Sheet:
    path: str
    columns: dict[str, list[str]]
    lines: list[int]  # each row's place in the file

    def place(self, row: int) -> str:
        return f"{'row' if _is_typed(self.path) else 'line'} {self.lines[row]}"


def first_cells(listing: Listing, name: str) -> list[str]:
    """Enough to tell whether it names images. Any other table may be large, and in any encoding."""
    if _is_typed(name):
        table = _typed_table(listing, name).slice(0, _FIRST_ROWS)
        return [*table.column_names, *(_text(cell) for c in table for cell in c.to_pylist())]
    with listing.reading(name, "a table") as file:
        text = file.read(_FIRST_BYTES).decode("utf-8-sig", "replace")
    return [cell for _, cells in _first_rows(text, _separator(text)) for cell in cells]


def read(listing: Listing, name: str, columns: Columns, is_image: Callable[[str], bool]) -> Sheet:
    path = listing.path(name)
    if _is_typed(name):
        table = _typed_table(listing, name)
        texts = {key.strip(): list(map(_text, values)) for key, values in table.to_pydict().items()}
        return Sheet(path, texts, list(range(table.num_rows)))
    with listing.reading(name, "a table", csv.Error) as file:
        try:
            text = file.read().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{path} is not in UTF-8; save it as CSV UTF-8") from None
        rows = list(_rows(text, _separator(text)))
    if not rows:
        raise InputError(f"{path} is empty")
    start = _first_data_row(rows, columns, is_image)
    header = rows[start - 1][1] if start else []
    # The header comes again where files have been joined.
    body = [(line, cells) for line, cells in rows[start:] if cells != header]
    if header and header[0] and {len(cells) for _, cells in body} == {len(header) + 1}:
        header = ["", *header]  # R's write.table gives its row names no heading
    width = len(header or rows[0][1])
    for line, cells in body:
        if any(cells[width:]):
            raise InputError(
                f"{path}: line {line} has {len(cells)} cells, but there are {width} columns; put "
                "quotes round a cell that holds the separator"
            )
    found: dict[str, list[str]] = {}
    for at in range(width):
        title = header[at] if header else f"column {at + 1}"
        values = [cells[at] if at < len(cells) else "" for _, cells in body]
        # One with no title is a row number that pandas wrote, or a spreadsheet's margin.
        if title and found.setdefault(title, values) != values:
            raise InputError(f"{path} has two columns named {title}; rename one")
    return Sheet(path, found, [line for line, _ in body])


def _is_typed(name: str) -> bool:
    return name.lower().endswith((".parquet", ".jsonl"))


def _typed_table(listing: Listing, name: str) -> pa.Table:
    with listing.reading(name, "a table") as file:
        return (
            pa.json.read_json(file)
            if name.lower().endswith(".jsonl")
            else pq.ParquetFile(file).read()
        )


def _text(value: object) -> str:
    return "" if value is None else unicodedata.normalize("NFC", str(value).strip())


def _rows(text: str, separator: str) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if any(stripped := list(map(_text, cells))):
            yield reader.line_num, stripped


def _first_rows(text: str, separator: str) -> list[_Row]:
    try:
        return list(islice(_rows(text[:_FIRST_BYTES], separator), _FIRST_ROWS))
    except csv.Error:
        return []


def _separator(text: str) -> str:
    """The one that gives the most rows of one width. A title misleads csv.Sniffer."""

    def alike(separator: str) -> int:
        widths = Counter(len(cells) for _, cells in _first_rows(text, separator))
        return max((count for width, count in widths.items() if width > 1), default=0)

    return max(_SEPARATORS, key=alike)


def _first_data_row(rows: list[_Row], columns: Columns, is_image: Callable[[str], bool]) -> int:
    """The row after the header, which a title may precede. 0 if there is no header."""
    first = [cells for _, cells in rows[:_FIRST_ROWS]]
    named = [
        at
        for at, cells in enumerate(first)
        if any(is_image(cell) or cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells)
    ]
    # A title may hold a number that is also a file's name, so a known heading counts for more.
    for at, cells in enumerate(first):
        known = columns.candidates("image", cells) + columns.candidates("label", cells)
        is_wide = 2 * sum(map(bool, cells)) > sum(map(bool, first[-1]))
        if known and is_wide and at not in named and (at + 1 in named or len(set(known)) > 1):
            return at + 1
    return named[0] if named else 1
