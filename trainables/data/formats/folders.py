"""A folder of images for each class, with or without folders for the splits above them."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from posixpath import basename, commonpath, dirname

from pyarrow import fs

from trainables.data.columns import Columns
from trainables.data.listing import Listing, is_extra, split_of
from trainables.data.parts import EncodedImages, Part
from trainables.errors import InputError

_READABLE = "jpg jpeg jpe jfif png bmp gif tif tiff webp avif ppm pgm pbm pnm jp2 tga"
UNREADABLE_SUFFIXES = (".heic", ".heif", ".jxl", ".dcm")
_NOTES = (".txt", ".md", ".csv", ".json", ".xml", ".yaml", ".ini", ".db", ".py", ".ipynb", ".pdf")
IMAGE_SUFFIXES = (*(f".{extension}" for extension in _READABLE.split()), *UNREADABLE_SUFFIXES)


def pick(names: list[str]) -> list[str]:
    """The images within folders. Those at the top, such as a preview, are in no class."""
    images = [name for name in names if "/" in name and name.lower().endswith(IMAGE_SUFFIXES)]
    return images if len(set(map(dirname, images))) > 1 else []


def require_readable(paths: Iterable[str]) -> None:
    if odd := next((path for path in paths if path.lower().endswith(UNREADABLE_SUFFIXES)), None):
        raise InputError(f"{odd}: this format is not read; convert it to JPEG or PNG")


def read(listing: Listing, names: list[str], columns: Columns) -> list[Part]:
    require_readable(map(listing.path, names))
    # An unpacked archive often wraps everything in folders of its own.
    wrapper = commonpath(list(set(map(dirname, names))))
    if split_of(wrapper) == "test":
        raise InputError(f"it holds no training data, only {listing.path(wrapper)}")
    tree = _by_subfolder(names, wrapper)
    within = {top: _by_subfolder(inside, top) for top, inside in tree.items()}
    splits = {top: split_of(basename(top)) for top in tree}
    for top, inner in within.items():
        if len(inner) == 1 and splits[top]:  # as in train/train/cat
            within[top] = _by_subfolder(tree[top], next(iter(inner))) or inner
    # Vehicles may be sorted into bus, car and train, but that train has no classes within it.
    train = next((top for top in tree if splits[top] == "train" and len(within[top]) > 1), None)
    if train is None:
        _require_clear_classes(listing, within)
        return _classes(listing, tree, "")
    others = [top for top in tree if not (splits[top] or is_extra(basename(top)))]
    is_only_split = sum(1 for split in splits.values() if split) == 1
    if others and is_only_split:
        raise InputError(
            f"{listing.path(train)} may be the training split, or a class like {others[0]}; "
            "give its own path, or rename it"
        )
    trained = {_label(folder) for top in tree if splits[top] == "train" for folder in within[top]}
    parts = []
    for top in tree:
        # For Keras's loaders, unlabelled images are often put in one folder of any name.
        classes = set(map(_label, within[top]))
        is_unlabelled = len(classes) < 2 and not trained & classes
        if splits[top] and not is_unlabelled:
            parts += _classes(listing, within[top], splits[top])
        else:  # it will be passed over
            label = None if is_unlabelled else ""
            parts.append(_part(listing, top, tree[top], splits[top], label))
    for part in parts:
        if part.split and part.labels[0] not in {None, *trained}:
            raise InputError(
                f"{part.origin}: the training folder has no such class; rename or move it"
            )
    return parts


def require_no_splits_as_classes(parts: list[Part]) -> None:
    """Flat folders named train and test hold images whose labels are somewhere else."""
    named = {split_of(part.labels[0] or ""): part.origin for part in parts}
    if "train" in named and (other := named.get("test") or named.get("validation")):
        raise InputError(
            f"{named['train']} and {other} look like splits, not classes; put a folder for each "
            "class in them, or a CSV of file names and labels beside them"
        )


def _require_clear_classes(listing: Listing, within: dict[str, dict[str, list[str]]]) -> None:
    """If every folder holds the same folders, either level could be the classes."""
    first, *rest = ([basename(folder) for folder in inner] for inner in within.values())
    if len(first) > 1 and all(first == other for other in rest):
        raise InputError(
            f"{' and '.join(map(listing.path, list(within)[:2]))} each hold {first[0]} and "
            f"{first[1]}, so the classes are unclear; give one of them, name them train and test, "
            "or move each class's images up into one folder"
        )


def _require_no_lost_class(listing: Listing, folders: dict[str, list[str]]) -> None:
    """A class of broken links, or of an unknown format, must not just vanish."""
    parent = dirname(next(iter(folders)))
    for folder in listing.folders:
        if dirname(folder) != parent or folder in folders:
            continue
        inside = [name for name in listing.names if name.startswith(f"{folder}/")]
        is_local = isinstance(listing.filesystem, fs.LocalFileSystem)
        links = is_local and any(p.is_symlink() for p in Path(listing.path(folder)).iterdir())
        if links or any(not name.lower().endswith(_NOTES) for name in inside):
            raise InputError(f"{listing.path(folder)} holds no readable image; mend it or move it")


def _by_subfolder(names: list[str], folder: str) -> dict[str, list[str]]:
    """The files under each folder directly within this one."""
    start = len(f"{folder}/") if folder else 0
    found = defaultdict(list)
    for name in names:
        if (end := name.find("/", start)) > 0:
            found[name[:end]].append(name)
    return dict(found)


def _classes(listing: Listing, folders: dict[str, list[str]], split: str) -> list[Part]:
    _require_no_lost_class(listing, folders)
    parts = (_part(listing, f, names, split, _label(f)) for f, names in folders.items())
    return sorted(parts, key=lambda part: str(part.labels[0]))


def _label(folder: str) -> str:
    return unicodedata.normalize("NFC", basename(folder))  # macOS writes NFD


def _part(listing: Listing, folder: str, names: list[str], split: str, label: str | None) -> Part:
    images = EncodedImages(lambda: ((listing.path(name), listing.filesystem) for name in names))
    return Part(listing.path(folder), split, [label] * len(names), images)
