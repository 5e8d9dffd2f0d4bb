"""NumPy archives with arrays of images and of labels, such as x_train and y_train."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainables.data.columns import Columns, Role, unread_note
from trainables.data.formats.npz_arrays import StoredArray, arrays_in, as_images
from trainables.data.listing import Listing, is_extra, require_one_set, split_of
from trainables.data.parts import ArrayImages, Part, names_splits
from trainables.errors import InputError

_SPLIT = "(train|test|val|valid)"
_CLASS_NAMES = r"(class|label|target)_?names|classes"
_OBVIOUS: dict[Role, str] = {
    "image": rf"(\w+_)?(x|images?|imgs?|data|features)(_\w+)?|x{_SPLIT}|{_SPLIT}x|arr_0",
    "label": rf"(\w+_)?(y|labels?|targets?)(_\w+)?|y{_SPLIT}|{_SPLIT}y|arr_1",
}
_ROLES: tuple[Role, ...] = ("group", "split", "image", "label")


@dataclass(frozen=True)
class _Split:
    """The arrays of one split in one file."""

    name: str
    arrays: dict[Role, StoredArray]
    class_names: list[str] | None
    unread: list[str]


def pick(names: list[str]) -> list[str]:
    return [name for name in names if name.lower().endswith(".npz")]


def read(listing: Listing, names: list[str], columns: Columns) -> list[Part]:
    require_one_set(listing, names)
    found = [split for name in names for split in _splits(listing, name, columns)]
    images = as_images([split.arrays["image"] for split in found])
    return [part for pair in zip(found, images, strict=True) for part in _parts(*pair, columns)]


def _splits(listing: Listing, name: str, columns: Columns) -> list[_Split]:
    path, arrays = listing.path(name), arrays_in(listing, name)
    own_split = split_of(name) if listing.is_folder else ""
    splits: dict[str, dict[Role, StoredArray]] = defaultdict(dict)
    class_names, unread = None, []
    has_pictures = any(len(array.shape) > 2 for array in arrays.values())
    for key, array in arrays.items():
        role = _role(key, columns)
        if re.fullmatch(_CLASS_NAMES, key.lower()) and not role:
            if (class_names := _class_names(array)) is None:
                unread.append(key)
        # image_ids is no array of images.
        elif (
            not role or is_extra(key) or (role == "image" and has_pictures and len(array.shape) < 3)
        ):
            unread.append(key)
        else:
            split = split_of(re.sub("^[xy]|[xy]$", "", key.lower())) or own_split
            if (first := splits[split].setdefault(role, array)) is not array:
                raise InputError(
                    f"{path}: both {first.key} and {key} may be the {role}s; choose one with "
                    f"data.columns.{role}"
                )
    is_held_out = own_split in ("test", "validation") or (listing.is_folder and is_extra(name))
    for role in _ROLES:
        if not (is_held_out or any(role in roles for roles in splits.values())):
            columns.find(role, list(arrays), path)  # which refuses a name that is not there
    for split, roles in splits.items() or [("", {})]:
        if "image" not in roles and {"group", "split"} & roles.keys() and len(splits) > 1:
            stray = next(iter(roles.values())).key
            raise InputError(f"{path}: give each split its own {stray}, as in {stray}_train")
        # A held-out split's labels may be withheld, unless an unread array could be them.
        own_unread = [arrays[key] for key in unread if own_split or split_of(key) == split]
        is_withheld = is_held_out or split in ("test", "validation")
        is_withheld = is_withheld and not any(map(_could_be_labels, own_unread))
        if "image" not in roles or not ("label" in roles or is_withheld):
            raise InputError(
                f"{path} needs arrays named x and y, or x_train, y_train, x_test and y_test; "
                f"it has {', '.join(arrays)}. data.columns can name others"
            )
    return [_Split(split, roles, class_names, unread) for split, roles in splits.items()]


def _could_be_labels(array: StoredArray) -> bool:
    return array.kind.kind in "biu" and "id" not in array.key.lower()


def _role(key: str, columns: Columns) -> Role | None:
    bare = "_".join(word for word in re.split(r"[\W_]+", key) if not split_of(word))
    chosen = (r for r in _ROLES if getattr(columns, r) and columns.candidates(r, [bare, key]))
    if role := next(chosen, None):
        return role
    if re.fullmatch(_CLASS_NAMES, key.lower()):
        return None
    for role in (role for role in _ROLES if getattr(columns, role) is None):
        pattern = _OBVIOUS.get(role)
        if re.fullmatch(pattern, key.lower()) if pattern else columns.candidates(role, [bare]):
            return role
    return None


def _parts(split: _Split, images: ArrayImages, columns: Columns) -> list[Part]:
    origin, count = split.arrays["image"].origin, split.arrays["image"].shape[0]
    cells = {role: _cells(role, array) for role, array in split.arrays.items() if role != "image"}
    for role, values in cells.items():
        if len(values) != count:
            raise InputError(f"{origin} has {count} images but {len(values)} {role}s")
    unread, given = split.unread, split.arrays.get("split")
    if given and not (columns.split or names_splits(given.key, cells["split"])):
        unread, given = [*unread, given.key], None
    labels, notes = cells.get("label", [None] * count), unread_note("arrays", unread)
    used: dict[str, str] = {r: a.key for r, a in split.arrays.items() if a.key not in unread}
    groups = cells.get("group")
    part = Part(origin, split.name, labels, images, split.class_names, groups, notes, used)
    return part.by_split(given.key, cells["split"]) if given else [part]


def _class_names(array: StoredArray) -> list[str] | None:
    """An array with repeats has a name for each image, and is no list of the classes."""
    names: list[str] = array.whole().astype(str).ravel().tolist()
    return names if names and len(set(names)) == len(names) else None


def _cells(role: Role, array: StoredArray) -> list[Any]:
    if array.kind.hasobject:  # which only unpickling could read
        raise InputError(
            f"{array.origin} cannot be read: it holds Python objects; save it with .astype(str)"
        )
    values = array.whole()
    if role == "label" and values.ndim == 2 and values.shape[1] > 1:
        if not (np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all()):
            raise InputError(
                f"{array.origin}: its labels have several columns, but are not one-hot"
            )
        values = values.argmax(axis=1)
    return list(values.ravel().tolist())
