"""The official archives of CIFAR-10 and CIFAR-100: Python or binary edition, packed or not."""

import io
import pickle
import re
import tarfile
import zlib
from posixpath import basename, dirname
from typing import Any

import numpy as np

from trainables.data.columns import Columns
from trainables.data.listing import Listing
from trainables.data.parts import ArrayImages, Part
from trainables.errors import InputError

_ARCHIVE = re.compile(r"cifar.*\.(tar|tar\.gz|tgz)", re.IGNORECASE)
_TRAIN = re.compile(r"(data_batch_\d|train)(\.bin)?")
_TEST = re.compile(r"(test_batch|test)(\.bin)?")
_NAMES = re.compile(r"batches\.meta(\.txt)?|meta|fine_label_names\.txt")
_PLANES = (3, 32, 32)


def _is_member(name: str) -> bool:
    return any(kind.fullmatch(basename(name)) for kind in (_TRAIN, _TEST, _NAMES))


def pick(names: list[str]) -> list[str]:
    folders = {dirname(name) for name in names if _TRAIN.fullmatch(basename(name))}
    unpacked = [name for name in names if dirname(name) in folders and _is_member(name)]
    return unpacked or [name for name in names if _ARCHIVE.fullmatch(basename(name))]


def read(listing: Listing, names: list[str], columns: Columns) -> list[Part]:
    sets = sorted({dirname(name) if _is_member(name) else name for name in names})
    if len(sets) > 1:
        raise InputError(f"{listing.root} holds {' and '.join(sets)}; give the path of one of them")
    files: dict[str, bytes] = {}
    for name in names:
        with listing.reading(name, "a CIFAR archive", tarfile.TarError, zlib.error) as file:
            if _is_member(name):
                files[basename(name)] = file.read()
            else:
                files |= _unpacked(file)
    origin = listing.path(sets[0])
    batches = {name.removesuffix(".bin") for name in files if _TRAIN.fullmatch(name)}
    missing = {f"data_batch_{n}" for n in range(1, 6)} - batches
    if missing and batches != {"train"}:  # CIFAR-100 has one file, named train
        raise InputError(f"{origin} lacks {min(missing)}; unpack or download it again")
    described = [name for name in files if _NAMES.fullmatch(name)]
    name = described[0] if described else ""
    try:
        classes = _class_names(name, files[name]) if described else None
        parts = []
        for name in sorted(files.keys() - described):
            split = "train" if _TRAIN.fullmatch(name) else "test"
            parts.append(Part(f"{origin}/{name}", split, *_batch(name, files[name]), classes))
    except Exception as error:  # a damaged pickle may raise anything
        raise InputError(f"{origin}/{name} is not a CIFAR file: {error}") from error
    return parts


def _unpacked(file: Any) -> dict[str, bytes]:
    with tarfile.open(fileobj=file, mode="r|*") as archive:
        return {
            basename(member.name): content.read()
            for member in archive
            if member.isfile() and _is_member(member.name)
            if (content := archive.extractfile(member))
        }


def _class_names(name: str, content: bytes) -> list[str]:
    if name.endswith(".txt"):
        return content.decode().split()
    meta = _unpickled(content)
    return list(map(_text, meta.get("fine_label_names") or meta["label_names"]))


def _batch(name: str, content: bytes) -> tuple[list[Any], ArrayImages]:
    if name.endswith(".bin"):
        # A record is its label, after a coarse one in CIFAR-100, then red, green and blue planes.
        prefix = 1 if "batch" in name else 2
        records = np.frombuffer(content, np.uint8).reshape(-1, prefix + np.prod(_PLANES))
        labels, planes = records[:, prefix - 1].tolist(), records[:, prefix:]
    else:
        batch = _unpickled(content)
        labels = list(batch.get("fine_labels") or batch["labels"])
        planes = np.frombuffer(batch["data"].content, np.uint8).reshape(len(labels), -1)
    return labels, ArrayImages.of_array(planes.reshape(len(labels), *_PLANES).transpose(0, 2, 3, 1))


class _RawArray:
    """Unpickled in place of NumPy's array and dtype. It keeps its longest bytes: the pixels."""

    def __init__(self, *given: object) -> None:
        self.content: bytes | bytearray = b""
        self.__setstate__(given)

    def __setstate__(self, given: tuple[object, ...]) -> None:
        self.content = max([b"", *(b for b in given if isinstance(b, bytes | bytearray))], key=len)


class _DataOnly(pickle.Unpickler):
    """Imports nothing that the file names, so none of its code can run."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes for Python 2
            return lambda text, encoding: text.encode("latin-1")
        arrays = ("_reconstruct", "_frombuffer", "ndarray", "dtype")
        if module.partition(".")[0] == "numpy" and name in arrays:
            return _RawArray
        raise pickle.UnpicklingError(f"it would run {module}.{name}")


def _unpickled(content: bytes) -> dict[str, Any]:
    loaded = _DataOnly(io.BytesIO(content), encoding="bytes").load()
    return {_text(key): value for key, value in loaded.items()}


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value
