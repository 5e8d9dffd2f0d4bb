"""Tables of file names and labels, with the images in a folder beside them."""

import hashlib
from dataclasses import dataclass, replace
from functools import partial
from posixpath import basename, commonpath, dirname
from typing import Any

import pyarrow.parquet as pq

from trainables.data.columns import Columns, unread_note
from trainables.data.formats import cifar, folders, idx, npz, parquet, sheets
from trainables.data.formats.image_files import ImageFiles
from trainables.data.formats.label_columns import Layout, given, label_values
from trainables.data.formats.sheets import Sheet
from trainables.data.listing import Listing, require_one_set, split_of, survey, survey_in
from trainables.data.parts import EncodedImages, Part
from trainables.data.reading import Reading
from trainables.errors import InputError

_SUFFIXES = (*sheets.TEXT_SUFFIXES, ".parquet")
_MOST_TABLES, _MOST_NAMED = 200, 50


@dataclass(frozen=True)
class _Table:
    sheet: Sheet
    layout: Layout
    split: str  # that its name gives
    labels: list[str]
    files: list[list[str]]  # for each row, the files that fit its name


def read(listing: Listing, reading: Reading) -> tuple[list[Part], str] | None:
    """The parts, and a stamp that changes when they do. None if the data is of another format."""
    names = _candidates(listing)
    if not names:
        return None
    images = ImageFiles(_image_listing(listing, reading))
    is_asked_for = not listing.is_folder or reading.image_folder or reading.columns != Columns()
    class_of = {} if is_asked_for else _class_folders(listing)
    naming = [name for name in names if _names_images(listing, name, images)]
    if listing.is_folder:
        if not naming and (class_of or not images.versions):
            return None
        names = naming or names[:1]  # whose error will say why it names none
    tables = [_table(listing, name, reading.columns, images) for name in names]
    if class_of and not _adds_to_class_folders(tables, class_of):
        return None
    require_one_set(listing, [n for n, t in zip(names, tables, strict=True) if t.layout.labels])
    tables = _with_training_labels(tables, reading.columns)
    values, notes = label_values([text for t in tables for text in t.labels], tables[0].sheet.path)
    if not listing.is_folder:
        notes += _other_splits(listing)
    paths = [_paths(table) for table in tables]
    parts = [
        part
        for table, own in zip(tables, paths, strict=True)
        for part in _parts(table, own, values, images, tuple(notes))
    ]
    digest = hashlib.sha256()
    for table, own in zip(tables, paths, strict=True):
        versions = [images.versions.get(path) for path in own]
        digest.update(repr((table.sheet, table.split, own, versions, notes)).encode())
    return parts, digest.hexdigest()


def _candidates(listing: Listing) -> list[str]:
    if not listing.is_folder:
        (name,) = listing.names
        if name.lower().endswith((".xlsx", ".xls", ".ods", ".numbers")):
            raise InputError(f"{listing.path(name)} is a workbook; save its sheet as CSV UTF-8")
        is_table = name.lower().endswith((*_SUFFIXES, ".txt"))
        return [name] if is_table and not _holds_images(listing, name) else []
    if any(form.pick(listing.names) for form in (cifar, idx, npz)):
        return []
    # Kaggle's sample_submission.csv gives each test image a made-up label.
    names = [
        name
        for name in listing.names
        if name.lower().endswith(_SUFFIXES) and "submission" not in basename(name).lower()
    ]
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


def _class_folders(listing: Listing) -> dict[str, str]:
    """Each image's class, by its path, if the folder also reads as a folder for each class."""
    try:
        names = folders.pick(listing.names)
        parts = folders.read(listing, names, Columns()) if names else []
    except InputError:
        return {}
    labelled = [part for part in parts if part.labels[0]]
    if any(split_of(part.labels[0]) in ("test", "validation") for part in labelled):
        return {}  # train_images and test_images are no classes
    return {
        path: part.labels[0]
        for part in labelled
        if isinstance(part.images, EncodedImages)
        for path, _ in part.images.read()
    }


def _names_images(listing: Listing, name: str, images: ImageFiles) -> bool:
    cells = sheets.first_cells(listing, name)
    images.add_outside(cells, dirname(listing.path(name)))
    return any(map(images.has, cells))


def _table(listing: Listing, name: str, columns: Columns, images: ImageFiles) -> _Table:
    base = dirname(listing.path(name))
    sheet = sheets.read(listing, name, columns, images.has)
    layout = Layout.of(sheet, columns, images.has)
    split = split_of(name) if listing.is_folder else ""
    names, labels = sheet.columns[layout.image], layout.label_texts(sheet)
    splits = [split] * len(names)
    if layout.split:
        meanings = {word: split_of(word) for word in set(sheet.columns[layout.split])}
        splits = [meanings[word] or split for word in sheet.columns[layout.split]]
    images.add_outside(names, base)
    files = images.find(names, base, splits, labels)
    if layout.group and not (layout.labels or layout.unread(sheet) or split == "test"):
        # It gives only the groups, of images that are sorted into a folder for each class.
        labels = [basename(dirname(found[0])) if found else "?" for found in files]
    return _Table(sheet, layout, split, labels, files)


def _adds_to_class_folders(tables: list[_Table], class_of: dict[str, str]) -> bool:
    """Whether to read the tables, where the folders alone would do. They must not disagree."""
    for table in tables:
        pairs = {
            (label.casefold(), class_of[found[0]])
            for label, found in zip(table.labels, table.files, strict=True)
            if label and len(found) == 1 and found[0] in class_of
        }
        is_label = table.layout.labels[1:] or Columns().candidates("label", table.layout.labels)
        if len(pairs) > min(len({label for label, _ in pairs}), len({name for _, name in pairs})):
            if not is_label:
                return False
            raise InputError(
                f"{table.sheet.path} and the names of the images' folders give different classes; "
                "set data.path to that table, or move it away to use the folders"
            )
    return any(table.layout.group or table.layout.split for table in tables if any(table.labels))


def _with_training_labels(tables: list[_Table], columns: Columns) -> list[_Table]:
    """A test table whose only other column is `age` has no labels."""
    train = next((t for t in tables if t.split == "train"), None) or next(
        (t for t in tables if any(t.labels)), tables[0]
    )
    names = list(train.sheet.columns)
    for role in ("label", "group", "split"):
        columns.find(role, names, train.sheet.path)  # which refuses a name that is not there
    if not any(train.labels):
        raise InputError(
            f"{train.sheet.path} has no labels; its columns are {', '.join(names)}. Name the one "
            "that holds them in data.columns.label"
        )

    def has_labels(table: _Table) -> bool:
        own = table.layout.labels
        return own == train.layout.labels or bool(columns.candidates("label", own))

    return [t if has_labels(t) else replace(t, labels=[""] * len(t.labels)) for t in tables]


def _other_splits(listing: Listing) -> list[str]:
    beside = survey_in(listing.filesystem, listing.root, listing.root, deep=False).names
    return [
        f"{name} is not read; to use it, set data.path to its folder"
        for name in beside
        if name.lower().endswith(_SUFFIXES) and split_of(name) and name not in listing.names
    ]


def _paths(table: _Table) -> list[str]:
    """Each row's file. A row with no label is passed over, and needs none."""
    sheet, names = table.sheet, table.sheet.columns[table.layout.image]
    missing: list[str] = []
    rows: dict[str, int] = {}
    for row, (label, found) in enumerate(zip(table.labels, table.files, strict=True)):
        if not label:
            continue
        if not found:
            missing.append(f"{sheet.place(row)}: {names[row] or 'no name'}")
        elif found[1:]:
            raise InputError(
                f"{sheet.path}: {sheet.place(row)}: {names[row]} may be {found[0]} or {found[1]}; "
                "set data.images to one folder, or give whole paths"
            )
        elif table.labels[first := rows.setdefault(found[0], row)].casefold() != label.casefold():
            raise InputError(
                f"{sheet.path}: {names[row]} is {table.labels[first]} on {sheet.place(first)} and "
                f"{label} on {sheet.place(row)}; an image can have one class"
            )
    if missing:
        more = [f"and {len(missing) - _MOST_NAMED:,} more"] if missing[_MOST_NAMED:] else []
        heading = f"{sheet.path} names images that are not found; mend or remove these rows:"
        raise InputError("\n  ".join([heading, *missing[:_MOST_NAMED], *more]))
    folders.require_readable(rows)
    return [found[0] if found else "" for found in table.files]


def _parts(
    table: _Table,
    paths: list[str],
    values: dict[str, Any],
    images: ImageFiles,
    notes: tuple[str, ...],
) -> list[Part]:
    sheet, layout = table.sheet, table.layout
    part = Part(
        sheet.path,
        table.split,
        [values.get(text) for text in table.labels],
        EncodedImages(partial(zip, paths, [images.filesystem] * len(paths))),
        groups=given(sheet.columns[layout.group]) if layout.group else None,
        notes=(*notes, *unread_note("columns", layout.unread(sheet))),
    )
    if layout.split:
        return part.by_split(layout.split, sheet.columns[layout.split])
    in_folders = [] if table.split else _folder_splits(paths, table.labels)
    return part.by_split("folder", in_folders) if in_folders else [part]


def _folder_splits(paths: list[str], labels: list[str]) -> list[str]:
    """Each image's split, if the user has sorted the images into folders named for splits."""
    top = commonpath({dirname(path) for path in paths if path} or [""])
    folders_and_labels = [
        (dirname(path)[len(top) :], label) for path, label in zip(paths, labels, strict=True)
    ]
    splits = {}
    for folder, label in set(folders_and_labels):
        steps = (step for step in folder.split("/") if step.casefold() != label.casefold())
        splits[folder, label] = next(filter(None, map(split_of, steps)), folder)
    if not {"train"} < set(splits.values()) or not {"test", "validation"} & set(splits.values()):
        return []
    return [splits[pair] for pair in folders_and_labels]
