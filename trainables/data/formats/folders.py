"""A folder of images for each class, with or without folders for the splits above them."""

import unicodedata
from collections import defaultdict
from posixpath import commonpath, dirname

from trainables.data.listing import Listing, split_of
from trainables.data.parts import Part
from trainables.errors import InputError

_READABLE = "jpg jpeg jpe jfif png bmp gif tif tiff webp avif ppm pgm pbm pnm jp2"
_UNREADABLE = (".heic", ".heif", ".jxl", ".dcm")
_IMAGES = (*(f".{extension}" for extension in _READABLE.split()), *_UNREADABLE)


def pick(names: list[str]) -> list[str]:
    """Images at the top, such as a preview, are in no class."""
    images = [name for name in names if "/" in name and name.lower().endswith(_IMAGES)]
    return images if len(set(map(dirname, images))) > 1 else []


def read(listing: Listing, names: list[str]) -> list[Part]:
    if odd := next((name for name in names if name.lower().endswith(_UNREADABLE)), None):
        raise InputError(f"{listing.path(odd)}: this format is not read; convert it to JPEG or PNG")
    # An unpacked archive often wraps everything in folders of its own.
    wrapper = commonpath(list(set(map(dirname, names))))
    if split_of(wrapper) == "test":
        raise InputError(f"it holds no training data, only {listing.path(wrapper)}")
    tree = _branches(names, wrapper)
    # Vehicles may be sorted into bus, car and train, but those have no classes within them.
    if not any(split_of(top) == "train" and _branches(tree[top], top) for top in tree):
        return _classes(listing, tree, "")
    parts = []
    for top, inside in tree.items():
        if len(classes := _branches(inside, top)) == 1 and split_of(top):  # as in train/train/cat
            classes = _branches(inside, next(iter(classes))) or classes
        if classes:  # a test folder with no classes has no labels to score against
            parts += _classes(listing, classes, split_of(top.rpartition("/")[2]))
    trained = {part.labels[0] for part in parts if part.split == "train"}
    for part in (part for part in parts if part.split and part.labels[0] not in trained):
        raise InputError(f"{part.origin}: the training folder has no such class; rename or move it")
    return parts


def _branches(names: list[str], folder: str) -> dict[str, list[str]]:
    """The files under each folder directly within this one."""
    start, found = len(folder) + bool(folder), defaultdict(list)
    for name in names:
        if (end := name.find("/", start)) > 0:
            found[name[:end]].append(name)
    return dict(found)


def _classes(listing: Listing, folders: dict[str, list[str]], split: str) -> list[Part]:
    parts = []
    for folder, names in folders.items():
        label = unicodedata.normalize("NFC", folder.rpartition("/")[2])  # macOS writes NFD
        files = [(listing.path(name), listing.filesystem) for name in names]
        parts.append(Part(listing.path(folder), split, [label] * len(names), files))
    return sorted(parts, key=lambda part: str(part.labels[0]))
