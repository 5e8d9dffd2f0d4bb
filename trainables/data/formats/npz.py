"""NumPy archives with arrays of images and of labels, such as x_train and y_train."""

import re
import zipfile
import zlib
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from trainables.data.images import Pixels, require_room
from trainables.data.listing import Listing, require_one_set, split_of
from trainables.data.parts import Part
from trainables.errors import InputError

_SPLIT = "(train|test|val|valid)"
_ROLES = {
    "class_names": r"(class|label|target)_?names|classes",
    "images": rf"(\w+_)?(x|images?|imgs?|data|features)(_\w+)?|x{_SPLIT}|{_SPLIT}x|arr_0",
    "labels": rf"(\w+_)?(y|labels?|targets?)(_\w+)?|y{_SPLIT}|{_SPLIT}y|arr_1",
}


def pick(names: list[str]) -> list[str]:
    return [name for name in names if name.lower().endswith(".npz")]


def read(listing: Listing, names: list[str]) -> list[Part]:
    require_one_set(listing, names)
    found = [item for name in names for item in _load(listing, name)]
    # One scale for all, or a dark split of 0-255 could pass for one of 0-1.
    brightest = max(arrays["images"].max(initial=0) for _, _, arrays in found)
    return [
        Part(
            origin,
            split,
            _labels(origin, arrays["labels"]),
            _channels_last(origin, _as_bytes(origin, arrays["images"], brightest)),
            _class_names(arrays),
        )
        for origin, split, arrays in found
    ]


def _load(listing: Listing, name: str) -> list[tuple[str, str, dict[str, NDArray[Any]]]]:
    """For each split in the file: where it is for messages, its name, and its arrays by role."""
    path = listing.path(name)
    own_split = split_of(name) if listing.is_folder else ""
    with listing.reading(name, ".npz", zipfile.BadZipFile, zlib.error) as file:
        archive = zipfile.ZipFile(file)
        keys = [member.removesuffix(".npy") for member in archive.namelist()]
        splits: dict[str, dict[str, str]] = defaultdict(dict)
        shared = {}
        for key in keys:
            role = next((r for r, form in _ROLES.items() if re.fullmatch(form, key.lower())), None)
            if role == "class_names":
                shared[role] = key
            elif role:
                split = split_of(re.sub("^[xy]|[xy]$", "", key.lower())) or own_split
                if splits[split].setdefault(role, key) != key:
                    raise InputError(f"{path}: both {splits[split][role]} and {key} may be {role}")
        # Labels may be withheld, unless some other array could be them.
        if set(splits.get("test", ())) == {"images"} and sum("test" in k.lower() for k in keys) < 2:
            del splits["test"]
        if not splits or any(len(roles) < 2 for roles in splits.values()):
            raise InputError(
                f"{path} needs arrays named x and y, or x_train, y_train, x_test and y_test; "
                f"it has {', '.join(keys)}"
            )
        _require_room(archive, [roles["images"] for roles in splits.values()])
        return [
            (
                f"{path}: {roles['images']}",
                split,
                {role: _array(archive, key) for role, key in (roles | shared).items()},
            )
            for split, roles in splits.items()
        ]


def _require_room(archive: zipfile.ZipFile, keys: list[str]) -> None:
    count = 0
    for key in keys:
        with archive.open(f"{key}.npy") as member:
            is_version_1 = npy.read_magic(member) == (1, 0)
            header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
            shape, _, kind = header(member)
        count += shape[0] if shape else 1
        require_room(count, shape[1:], kind.itemsize)


def _array(archive: zipfile.ZipFile, key: str) -> NDArray[Any]:
    with archive.open(f"{key}.npy") as member:
        array: NDArray[Any] = npy.read_array(member, allow_pickle=False)
    if array.dtype.kind not in "biuf" and re.fullmatch(_ROLES["images"], key.lower()):
        raise ValueError(f"{key} holds {array.dtype}, not numbers")
    return array


def _class_names(arrays: dict[str, NDArray[Any]]) -> list[str] | None:
    """The stored class names. An array with repeats has one for each image, and is ignored."""
    names: list[str] = arrays.get("class_names", np.array([])).astype(str).ravel().tolist()
    return names if names and len(set(names)) == len(names) else None


def _as_bytes(origin: str, images: NDArray[Any], brightest: float) -> Pixels:
    if images.dtype == np.uint8:
        return images
    if not (images.min(initial=0) >= -0.1 and brightest <= 256):
        raise InputError(
            f"{origin} runs from {images.min():g} to {images.max():g}; save pixels in 0-255 or "
            "0-1, and set normalization in the space"
        )
    is_unit = images.dtype.kind in "fb" and brightest < 1.5  # resizing may overshoot 1
    if not is_unit and images.dtype.kind == "f" and brightest < 32 and (images % 1).any():
        raise InputError(f"{origin} reaches {brightest:g}; save pixels in 0-255 or 0-1")
    scaled = images * np.float32(255 if is_unit else 1)
    return np.asarray(np.rint(np.clip(scaled, 0, 255)), np.uint8)


def _channels_last(origin: str, images: Pixels) -> Pixels:
    if images.ndim == 3:
        return images[..., None]
    if images.ndim == 4 and images.shape[3] in (1, 3, 4):
        return images
    if images.ndim == 4 and images.shape[1] in (1, 3, 4):
        return images.transpose(0, 2, 3, 1)
    raise InputError(
        f"{origin} has shape {images.shape}; reshape it to (images, height, width), "
        "or add 1, 3 or 4 channels"
    )


def _labels(origin: str, labels: NDArray[Any]) -> list[Any]:
    if labels.ndim == 2 and labels.shape[1] > 1:
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()):
            raise InputError(f"{origin}: its labels have several columns, but are not one-hot")
        labels = labels.argmax(axis=1)
    if labels.dtype.kind == "S":  # bytes
        labels = labels.astype(str)
    return list(labels.ravel().tolist())
