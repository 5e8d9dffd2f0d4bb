"""Tables that give the groups or splits of images which have their labels from elsewhere."""

from collections.abc import Sequence
from dataclasses import replace

from trainables.data.columns import unread_note
from trainables.data.formats.file_table import FileTable
from trainables.data.parts import EncodedImages, Part
from trainables.errors import InputError


def paths_of(part: Part) -> list[str]:
    assert isinstance(part.images, EncodedImages)
    return [path for path, _ in part.images.read()]


def annotated(parts: list[Part], tables: Sequence[FileTable]) -> list[Part]:
    """Every image is kept, whether or not a table lists it."""
    groups: dict[str, str] = {}
    splits: dict[str, str] = {}
    notes: list[str] = []
    used: dict[str, str] = {}
    for table in tables:
        _require_clear_names(table)
        layout = table.layout
        groups.update(zip(table.paths, table.groups or (), strict=False))
        splits.update(zip(table.paths, layout.split_words(table.sheet) or (), strict=False))
        read = {"group": layout.group, "split": layout.split}
        used |= {role: f"{name} in {table.name}" for role, name in read.items() if name}
        others = [
            name for name in table.sheet.columns if name not in (layout.image, *read.values())
        ]
        notes += unread_note(f"columns of {table.name}", others)
    paths = [paths_of(part) for part in parts]
    labelled = [path for p, own in zip(parts, paths, strict=True) if any(p.labels) for path in own]
    for found, fate in ((groups, "each is a group of its own"), (splits, "they keep their split")):
        if found and (unlisted := [path for path in labelled if path not in found]):
            notes.append(
                f"{tables[0].name} has no row for {len(unlisted):,} images, such as {unlisted[0]}; "
                f"{fate}"
            )
    result = []
    for part, own in zip(parts, paths, strict=True):
        part = replace(part, notes=(*part.notes, *notes), columns={**part.columns, **used})
        if part.groups is None and any(path in groups for path in own):
            part = replace(part, groups=[groups.get(path) for path in own])
        words = [splits.get(path) or part.split or "train" for path in own]
        result += part.by_split("split", words) if splits else [part]
    return result


def _require_clear_names(table: FileTable) -> None:
    for row, found in enumerate(table.files):
        if found[1:]:
            raise InputError(
                f"{table.sheet.path}: {table.sheet.place(row)} may be of {found[0]} or of "
                f"{found[1]}; give the names with their folders, or move the table away"
            )
