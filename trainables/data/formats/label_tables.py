"""Tables of file names, with the images in a folder beside them.

Where the images are also sorted into a folder for each class, those folders give the images and
their labels, and a table only adds groups and splits.
"""

import hashlib
from dataclasses import replace
from posixpath import basename, dirname

import pyarrow.parquet as pq

from trainables.data.columns import Columns, plain
from trainables.data.formats import cifar, folders, idx, npz, parquet, sheets, side_tables
from trainables.data.formats.file_table import FileTable
from trainables.data.formats.image_files import ImageFiles
from trainables.data.formats.label_rows import parts_of
from trainables.data.listing import Listing, require_one_set, split_of, survey, survey_in
from trainables.data.parts import Part
from trainables.data.reading import Reading
from trainables.errors import InputError

_MOST_TABLES = 200


def read(listing: Listing, reading: Reading) -> tuple[list[Part], str] | None:
    """The parts, and a stamp that changes when they do. None if no table has a say."""
    names, columns = _candidates(listing), reading.columns
    if not names:
        return None
    images = ImageFiles(_image_listing(listing, reading))
    naming = [name for name in names if _names_images(listing, name, images)]
    is_asked_for = not listing.is_folder or reading.image_folder or columns.label
    if not is_asked_for and (classes := _class_folders(listing)):
        tables = [t for name in naming if (t := _beside(classes, listing, name, columns, images))]
        parts = side_tables.annotated(classes, tables) if tables else []
    elif is_asked_for or naming or (images.versions and not folders.pick(listing.names)):
        # If none names an image, the first one's error will say why.
        tables = [FileTable.read(listing, name, columns, images) for name in naming or names[:1]]
        parts = _labelled(listing, tables, columns, images)
    else:
        return None
    if not parts:
        return None
    digest = hashlib.sha256(repr([table.sheet for table in tables]).encode())
    for part in parts:
        files = [(path, images.versions.get(path)) for path in side_tables.paths_of(part)]
        digest.update(repr((part.origin, part.split, part.notes, files)).encode())
    return parts, digest.hexdigest()


def _candidates(listing: Listing) -> list[str]:
    if not listing.is_folder:
        (name,) = listing.names
        if name.lower().endswith((".xlsx", ".xls", ".ods", ".numbers")):
            raise InputError(f"{listing.path(name)} is a workbook; save its sheet as CSV UTF-8")
        is_table = name.lower().endswith((*sheets.SUFFIXES, ".txt"))
        return [name] if is_table and not _holds_images(listing, name) else []
    # Kaggle's sample_submission.csv gives each test image a made-up label.
    names = [
        name
        for name in listing.names
        if name.lower().endswith(sheets.SUFFIXES) and "submission" not in basename(name).lower()
    ]
    if not names or any(form.pick(listing.names) for form in (cifar, idx, npz)):
        return []
    names = sorted(names, key=lambda name: name.count("/"))[:_MOST_TABLES]
    return [] if any(_holds_images(listing, name) for name in names) else names


def _holds_images(listing: Listing, name: str) -> bool:
    if not parquet.pick([name]):
        return False
    with listing.reading(name, "Parquet") as file:
        return bool(parquet.image_columns(pq.read_schema(file)))


def _image_listing(listing: Listing, reading: Reading) -> Listing:
    if reading.image_folder:
        try:
            return survey(reading.image_folder)
        except InputError as error:
            raise InputError(f"data.images: {error}") from error
    if listing.is_folder:
        return listing
    try:
        return survey_in(listing.filesystem, listing.root, listing.root)
    except InputError as error:
        raise InputError(f"{error}; set data.images to the images' folder") from error


def _names_images(listing: Listing, name: str, images: ImageFiles) -> bool:
    cells = sheets.first_cells(listing, name)
    images.add_outside(cells, dirname(listing.path(name)))
    return any(map(images.has, cells))


def _class_folders(listing: Listing) -> list[Part]:
    """Empty unless the folder reads as a folder for each class."""
    try:
        names = folders.pick(listing.names)
        parts = folders.read(listing, names, Columns()) if names else []
        folders.require_no_splits_as_classes(parts)
    except InputError:
        return []
    return parts


def _beside(
    classes: list[Part], listing: Listing, name: str, columns: Columns, images: ImageFiles
) -> FileTable | None:
    """A table beside class folders, if it has groups or splits to add to them."""
    try:
        table = FileTable.read(listing, name, columns, images)
    except InputError as error:
        cells = sheets.first_cells(listing, name)
        if columns.candidates("group", cells) or "split" in map(plain, cells):
            raise InputError(f"{error}. Or move it away, to do without it") from error
        return None  # it may hold anything, such as captions
    if table.layout.has_named_labels(columns):
        _require_agreement(table, classes)
    return table if table.layout.group or table.layout.split else None


def _require_agreement(table: FileTable, classes: list[Part]) -> None:
    """The table may call the classes otherwise, such as 0 and 1, but not mix or merge them."""
    folder_of = {path: p.labels[0] for p in classes for path in side_tables.paths_of(p)}
    labels: dict[str, str] = {}  # of each folder
    homes: dict[str, str] = {}  # of each label
    for path, label in zip(table.paths, map(str.casefold, table.labels), strict=True):
        if not (label and (folder := folder_of.get(path))):
            continue
        if (labels.setdefault(folder, label), homes.setdefault(label, folder)) != (label, folder):
            raise InputError(
                f"{table.sheet.path} and the names of the images' folders give different classes; "
                "set data.path to that table, or move it away to use the folders"
            )


def _labelled(
    listing: Listing, tables: list[FileTable], columns: Columns, images: ImageFiles
) -> list[Part]:
    main = max(
        tables,
        key=lambda t: (any(t.labels), t.split == "train", t.layout.has_named_labels(columns)),
    )
    names = list(main.sheet.columns)
    if not any(main.labels):
        columns.find("label", names, main.sheet.path)
        raise InputError(
            f"{main.sheet.path} has no labels; its columns are {', '.join(names)}. Name the one "
            "that holds them in data.columns.label. If folders give the classes, set data.path "
            "to the folder above them"
        )
    # A test table whose only other column is `age` has no labels.
    known = set(map(plain, main.layout.labels))
    labelled = [
        table
        for table in tables
        if table.layout.has_named_labels(columns) or known & set(map(plain, table.layout.labels))
    ]
    require_one_set(listing, [table.name for table in labelled])
    paths = {path for table in labelled for path in table.paths if path}
    rest = [table for table in tables if table not in labelled]
    adding = [t for t in rest if (t.layout.group or t.layout.split) and paths & set(t.paths)]
    unlabelled = [replace(t, labels=[""] * len(t.labels)) for t in rest if t not in adding]
    for role in ("group", "split"):
        if not any(getattr(table.layout, role) for table in adding):
            columns.find(role, names, main.sheet.path)  # which refuses a name that is not there
    first, *parts = parts_of(labelled + unlabelled, images.filesystem)
    notes = [*_unlisted(paths, images), *([] if listing.is_folder else _other_splits(listing))]
    parts = [replace(first, notes=(*first.notes, *notes)), *parts]
    return side_tables.annotated(parts, adding) if adding else parts


def _unlisted(paths: set[str], images: ImageFiles) -> list[str]:
    used = set(map(dirname, paths))
    left = [path for path in images.versions if path not in paths and dirname(path) in used]
    return (
        [f"images with no labelled row, not read: {len(left):,}, such as {left[0]}"] if left else []
    )


def _other_splits(listing: Listing) -> list[str]:
    beside = survey_in(listing.filesystem, listing.root, listing.root, deep=False).names
    return [
        f"{name} is not read; to use it, set data.path to its folder"
        for name in beside
        if name.lower().endswith(sheets.SUFFIXES) and split_of(name) and name not in listing.names
    ]
