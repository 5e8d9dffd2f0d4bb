"""Finds the files that a table names: with or without a suffix or a folder, in any letter case."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from posixpath import basename, commonpath, dirname, join, normpath

from trainables.data.formats.folders import IMAGE_SUFFIXES, UNREADABLE_SUFFIXES
from trainables.data.listing import Listing, split_of, survey_in
from trainables.errors import InputError

_SAMPLED_NAMES = 200


class ImageFiles:
    def __init__(self, listing: Listing) -> None:
        self.filesystem, self.root = listing.filesystem, listing.root
        self.versions: dict[str, int] = {}  # by path
        self._endings: dict[int, dict[str, list[str]]] = {}  # by how many folders they include
        self._add(listing)

    def _add(self, listing: Listing) -> None:
        for name, version in zip(listing.names, listing.versions, strict=True):
            if name.lower().endswith(IMAGE_SUFFIXES):
                self.versions[listing.path(name)] = version
        self._endings.clear()

    def add_outside(self, names: Iterable[str], base: str) -> None:
        """The folders that absolute names, or ones with `..`, lead to."""
        far = (name for name in map(_slashed, names) if name.startswith(("/", "../")))
        for folder in {dirname(normpath(join(base, name))) for name in far}:
            if not f"{folder}/".startswith(f"{self.root}/"):
                with suppress(InputError):  # it may be another machine's
                    self._add(survey_in(self.filesystem, folder, folder, deep=False))

    def has(self, name: str) -> bool:
        """Whether a file of this name is in any folder."""
        return bool(name) and bool(self._ending_in(basename(_slashed(name))))

    def find(
        self, names: Sequence[str], base: str, splits: Sequence[str], labels: Sequence[str]
    ) -> list[list[str]]:
        """For each name, the files that fit it best. There should be one."""
        slashed = list(map(_slashed, names))
        foreign = self._foreign_prefix(slashed)
        found, lone = [], []
        homes: dict[str, str] = {}  # where folders of splits share names: the one that a split uses
        for row, (name, split, label) in enumerate(zip(slashed, splits, labels, strict=True)):
            ending = name.lstrip("/")[foreign:]
            if (path := normpath(join(base, name))) in self.versions:
                found.append([path])
            elif len(files := self._ending_in(ending)) > 1:
                found.append(_likeliest(files, ending, base, split, label))
                if len({_folder_split(file, base) for file in files}) > 1:
                    homes[split] = _folder_split(found[row][0], base)
            else:
                found.append(files)
                lone.append(row)
        # So a missing train/3.png is not replaced by test/3.png.
        for row in (row for row in lone if splits[row] in homes):
            found[row] = [f for f in found[row] if _folder_split(f, base) == homes[splits[row]]]
        return found

    def _foreign_prefix(self, names: Sequence[str]) -> int:
        """The length of what all names begin with and no file has, such as C:/Users/me/.

        Only what they share is dropped, so that a missing cat/1.jpg never becomes dog/1.jpg.
        """
        relative = [name.lstrip("/") for name in names if name]
        shared = commonpath({dirname(name) for name in relative} or [""])
        starts = [0, *(at + 1 for at, mark in enumerate(f"{shared}/") if mark == "/" and shared)]
        sample = relative[:: max(1, len(relative) // _SAMPLED_NAMES)]
        return next((at for at in starts if any(self._ending_in(n[at:]) for n in sample)), 0)

    def _ending_in(self, name: str) -> list[str]:
        depth = name.count("/")
        if depth not in self._endings:
            index: dict[str, list[str]] = defaultdict(list)
            self._endings[depth] = index
            for path in self.versions:
                index[_key("/".join(path.split("/")[-1 - depth :]))].append(path)
        suffix = _suffix(name)
        files = self._endings[depth].get(_key(name), [])
        return [path for path in files if _suffix(path) == suffix] if suffix else files


def _slashed(name: str) -> str:
    return normpath(name.replace("\\", "/")) if name else ""


def _suffix(name: str) -> str:
    suffix = name[name.rfind(".") :].lower()
    return suffix if suffix in IMAGE_SUFFIXES else ""


def _stem(name: str) -> str:
    return name[: len(name) - len(_suffix(name))]


def _key(name: str) -> str:
    folder, mark, stem = unicodedata.normalize("NFC", _stem(name)).casefold().rpartition("/")
    # A spreadsheet turns the name 00042 into 42, and pandas into 42.0.
    number = stem.removesuffix(".0")
    return f"{folder}{mark}{number.lstrip('0') or '0' if number.isdecimal() else stem}"


def _folder_split(path: str, base: str) -> str:
    return _split_of_folder(dirname(path.removeprefix(f"{base}/")))


_split_of_folder = lru_cache(1024)(split_of)


def _likeliest(files: list[str], name: str, base: str, split: str, label: str) -> list[str]:
    preferences: list[Callable[[str], bool]] = [
        lambda path: not path.lower().endswith(UNREADABLE_SUFFIXES),
        lambda path: path.startswith(f"{base}/"),
        lambda path: _folder_split(path, base) == (split or "train"),
        lambda path: (
            _folder_split(path, base) == "train"
        ),  # which a user's validation rows come from
        lambda path: basename(dirname(path)).casefold() == label.casefold(),
        lambda path: _stem(path).endswith(f"/{_stem(name)}"),
    ]
    for prefers in preferences:
        files = list(filter(prefers, files)) or files
    return files
