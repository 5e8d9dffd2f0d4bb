"""The formats that `data.path` may have. Each module picks its files, and reads them as parts.

Tables of file names are not among them: `label_tables.py` is asked first.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from trainables.data.columns import Columns
from trainables.data.formats import cifar, folders, idx, npz, parquet
from trainables.data.listing import Listing
from trainables.data.parts import Part
from trainables.data.reading import Reading
from trainables.errors import InputError


@dataclass(frozen=True)
class _Format:
    name: str
    pick: Callable[[list[str]], list[str]]
    read: Callable[[Listing, list[str], Columns], list[Part]]
    has_columns: bool = False


_FORMATS = (
    _Format("Parquet", parquet.pick, parquet.read, has_columns=True),
    _Format("a CIFAR archive", cifar.pick, cifar.read),
    _Format("IDX files", idx.pick, idx.read),
    _Format(".npz", npz.pick, npz.read, has_columns=True),
    _Format("a folder of images for each class", folders.pick, folders.read),
)


def read(listing: Listing, reading: Reading) -> list[Part]:
    found = [(form, names) for form in _FORMATS if (names := form.pick(listing.names))]
    if not found:
        expected = ", ".join(form.name for form in _FORMATS)
        raise InputError(
            f"it holds no training data; expected {expected}, or images with a CSV of their labels"
        )
    if len(found) > 1:
        kinds = " and ".join(f"{form.name} ({names[0]})" for form, names in found)
        raise InputError(f"{listing.root} holds {kinds}; give the path of one of them")
    form, names = found[0]
    if reading.image_folder:
        raise InputError(f"data.images is for a table of file names, and this is {form.name}")
    if any(vars(reading.columns).values()) and not form.has_columns:
        raise InputError(
            f"no table here has the columns that data.columns names; this is {form.name}"
        )
    first, *rest = form.read(listing, names, reading.columns)
    if form.read is folders.read and not reading.format_1:
        folders.require_no_splits_as_classes([first, *rest])
    return [replace(first, notes=(*first.notes, *_unread_tables(listing))), *rest]


def _unread_tables(listing: Listing) -> list[str]:
    tables = [name for name in listing.names if name.lower().endswith((".csv", ".tsv"))]
    hint = "If one holds patients or such, set data.columns.group"
    more = f" and {len(tables) - 3} more" if tables[3:] else ""
    return [f"tables not read: {', '.join(tables[:3])}{more}. {hint}"] if tables else []
