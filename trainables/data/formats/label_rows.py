"""From the rows of labelled tables to the parts of a data set."""

from collections.abc import Sequence
from functools import partial
from posixpath import commonpath, dirname
from typing import Any

from pyarrow import fs

from trainables.data.columns import unread_note
from trainables.data.formats import folders
from trainables.data.formats.file_table import FileTable
from trainables.data.formats.label_columns import label_values
from trainables.data.listing import is_split_name, split_of
from trainables.data.parts import EncodedImages, Part
from trainables.errors import InputError

_MOST_NAMED = 50


def parts_of(tables: Sequence[FileTable], filesystem: fs.FileSystem) -> list[Part]:
    _require_files(tables)
    values, notes = label_values([text for t in tables for text in t.labels], tables[0].sheet.path)
    named_splits = {table.split for table in tables if any(table.labels)}
    parts = []
    for table in tables:
        part, layout = _part(table, values, filesystem, notes), table.layout
        if layout.split:
            parts += part.by_split(layout.split, layout.split_words(table.sheet) or [])
        elif len(named_splits) == 1 and (splits := _folder_splits(table)):
            parts += part.by_split("folder", splits)
        else:
            parts.append(part)
    return parts


def _part(
    table: FileTable, values: dict[str, Any], filesystem: fs.FileSystem, notes: list[str]
) -> Part:
    layout, paths = table.layout, table.paths
    label = " or ".join(layout.labels[:3]) + " ..." * bool(layout.labels[3:])
    used = {"image": layout.image, "label": label, "group": layout.group, "split": layout.split}
    return Part(
        table.sheet.path,
        table.split,
        [values.get(text) for text in table.labels],
        EncodedImages(partial(zip, paths, [filesystem] * len(paths))),
        groups=table.groups,
        notes=(*notes, *unread_note("columns", layout.unread(table.sheet))),
        columns={role: name for role, name in used.items() if name},
    )


def _require_files(tables: Sequence[FileTable]) -> None:
    """Each labelled row must have one file, and each file one label."""
    first_rows: dict[str, tuple[FileTable, int]] = {}
    for table in tables:
        sheet, names = table.sheet, table.sheet.columns[table.layout.image]
        missing = []
        for row in (row for row, label in enumerate(table.labels) if label):
            if not (found := table.files[row]):
                missing.append(f"{sheet.place(row)}: {names[row] or 'no name'}")
                continue
            if found[1:]:
                raise InputError(
                    f"{sheet.path}: {sheet.place(row)}: {names[row]} may be {found[0]} or "
                    f"{found[1]}; set data.images to one folder, or give whole paths"
                )
            other, at = first_rows.setdefault(found[0], (table, row))
            if other.labels[at].casefold() != table.labels[row].casefold():
                there = other.sheet.place(at) + f" of {other.name}" * (other is not table)
                raise InputError(
                    f"{sheet.path}: {found[0]} is {other.labels[at]} on {there} and "
                    f"{table.labels[row]} on {sheet.place(row)}; an image can have one class"
                )
        if missing:
            more = [f"and {len(missing) - _MOST_NAMED:,} more"] if missing[_MOST_NAMED:] else []
            heading = f"{sheet.path} names images that are not found; mend or remove these rows:"
            raise InputError("\n  ".join([heading, *missing[:_MOST_NAMED], *more]))
    folders.require_readable(first_rows)


def _folder_splits(table: FileTable) -> list[str]:
    """Each row's split, if the user has sorted the images into folders named for splits."""
    rows = list(zip(map(dirname, table.paths), table.labels, strict=True))
    top = commonpath({folder for folder, _ in rows if folder} or [""])
    steps = {
        (folder, label): [s for s in folder[len(top) :].split("/") if s.lower() != label.lower()]
        for folder, label in set(rows)
    }
    has_train = any(split_of(step) == "train" for own in steps.values() for step in own)
    # With no train folder beside it, pregnancy_test is just a name.
    names_split = split_of if has_train else is_split_name
    splits = {row: next(filter(names_split, own), "train") for row, own in steps.items()}
    return [splits[row] for row in rows] if len(set(map(split_of, splits.values()))) > 1 else []
