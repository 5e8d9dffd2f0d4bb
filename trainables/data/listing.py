"""The files under a path or URI, and the split that a file's name puts it in."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from posixpath import dirname
from typing import Any

import pyarrow as pa
from pyarrow import fs

from trainables.errors import InputError
from trainables.locations import open_location

# Hidden files, and the folders that macOS, Synology and Windows leave among people's own.
_IGNORED = re.compile(r"/(\.|(__MACOSX|__pycache__|@eaDir|\$RECYCLE\.BIN)/)")
_SPLITS = {"train": "train(ing)?", "test": "test(ing)?|t10k", "validation": "val(id|idation)?|dev"}
_NOUNS = "(data|dataset|set|split|images|imgs)?"  # as in TrainData and testset
_EXTRA = "unlabell?ed|unsupervised|extra|pred(ict|ictions?)?|inference"


@dataclass(frozen=True)
class Listing:
    filesystem: fs.FileSystem
    root: str
    names: list[str]  # relative to the root, in order
    versions: list[int]  # for each name, a number that changes when its file does
    folders: list[str]
    stamp: str  # changes when a file does
    is_folder: bool  # False if one file was asked for; its name then picks no split

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    @contextmanager
    def reading(self, name: str, kind: str, *faults: type[Exception]) -> Iterator[Any]:
        """The open file. An error in the block blames it for not being of this kind."""
        try:
            with self.filesystem.open_input_file(self.path(name)) as file:
                yield file
        except (pa.ArrowException, OSError, ValueError, EOFError, *faults) as error:
            raise InputError(f"{self.path(name)} cannot be read as {kind}: {error}") from error


def survey(location: str) -> Listing:
    return survey_in(*open_location(location), location)


def survey_in(filesystem: fs.FileSystem, root: str, location: str, deep: bool = True) -> Listing:
    try:
        top = filesystem.get_file_info(root)
        if top.type == fs.FileType.NotFound:
            raise InputError(f"{location} does not exist")
        if top.is_file:
            found = [top]
            root = dirname(root)
        else:
            found = filesystem.get_file_info(fs.FileSelector(root, recursive=deep))
        every = ((f.path[len(root) :], f.size, f.mtime_ns) for f in found if f.is_file)
        files = sorted(file for file in every if top.is_file or not _IGNORED.search(file[0]))
        within = (f.path[len(root) :] for f in found if f.type == fs.FileType.Directory)
        folders = sorted(name[1:] for name in within if not _IGNORED.search(f"{name}/"))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"cannot list {location}: {error}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"the name {error.object!r} is not UTF-8; rename it") from error
    stamp = hashlib.sha256(repr((filesystem.type_name, root, files, folders)).encode()).hexdigest()
    names = [name[1:] for name, _, _ in files]  # without the leading slash
    versions = [hash((size, changed or 0)) for _, size, changed in files]
    return Listing(filesystem, root, names, versions, folders, stamp, is_folder=not top.is_file)


def split_of(name: str) -> str:
    """The last split that the name mentions (train, test or validation), or the empty string."""
    if re.search(r"train(ing)?[-_ +]?(and[-_ ])?val", name.lower()):
        return ""  # it may or may not repeat the training images
    for word in reversed(re.findall("t10k|[a-z]+", name.lower())):
        for split, pattern in _SPLITS.items():
            if re.fullmatch(f"{_NOUNS}({pattern}){_NOUNS}", word):
                return split
    return ""


def is_split_name(name: str) -> bool:
    """Whether it names a split and says nothing else, as test_images does."""
    letters = re.sub("[^a-z]", "", name.lower())
    return any(re.fullmatch(f"{_NOUNS}({form}){_NOUNS}", letters) for form in _SPLITS.values())


def is_extra(name: str) -> bool:
    """Whether it names a split that is neither trained on nor scored."""
    return any(re.fullmatch(_EXTRA, word) for word in re.findall("[a-z]+", name.lower()))


def require_one_set(listing: Listing, names: list[str]) -> None:
    """Refuse files of one split whose names differ by more than numbers and hashes."""
    seen: dict[str, tuple[str, str]] = {}
    has_train = "train" in map(split_of, names)  # then those of no split are passed over
    for name in (name for name in names if split_of(name) or not has_train):
        # A folder such as label=cat is a partition of one table.
        kind = re.sub(r"[^/=]+=[^/]*|[0-9a-f-]{8,}|\d+", "", name.lower())
        first_kind, first = seen.setdefault(split_of(name), (kind, name))
        if kind != first_kind:
            raise InputError(f"{listing.root} holds two data sets, {first} and {name}; give one")
