"""Decoded images on local disk. Workers map the same files, so a machine holds one copy."""

import hashlib
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from trainables.data.images import DataShape, Decoded, Labelled, Progress, Source
from trainables.errors import InputError

_LAYOUT = 2  # raise it when decoding or these files change


@dataclass(frozen=True)
class Cached:
    directory: Path
    shape: DataShape
    fingerprint: str  # of the decoded content, so a copy elsewhere has the same one
    test_images: int

    def part(self, name: str) -> Labelled:
        return Labelled(
            np.load(self.directory / f"{name}-images.npy", mmap_mode="r"),
            np.load(self.directory / f"{name}-labels.npy"),
        )


def cache_root() -> Path:
    return Path(os.environ.get("TUNEFLEET_CACHE") or user_cache_path("tunefleet")).absolute()


def _entry(source: Source) -> Path:
    key = hashlib.sha256(f"{_LAYOUT} {source.identity}".encode()).hexdigest()[:20]
    return cache_root() / "data" / key


def holds(source: Source) -> bool:
    return _is_whole(_entry(source))


def fetch(source: Source, progress: Progress) -> Cached:
    directory = _entry(source)
    if not _is_whole(directory):
        try:
            directory.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(directory.with_suffix(".lock")):
                if not _is_whole(directory):
                    shutil.rmtree(directory, ignore_errors=True)
                    _write(source.decode(progress), directory)
        except OSError as error:
            raise InputError(
                f"cannot cache the images in {cache_root()}: {error.strerror or error}; "
                "set TUNEFLEET_CACHE to a folder with room"
            ) from error
    about = json.loads((directory / "about.json").read_bytes())
    shape = DataShape(tuple(about["image"]), tuple(about["class_names"]))
    return Cached(directory, shape, about["fingerprint"], about["test_images"])


def _is_whole(directory: Path) -> bool:
    """Whether every file is there. A tool that cleans old files may have deleted only some."""
    if not (about := directory / "about.json").exists():
        return False
    parts = ["train", "test"] if json.loads(about.read_bytes())["test_images"] else ["train"]
    return all(
        (directory / f"{p}-{kind}.npy").exists() for p in parts for kind in ("images", "labels")
    )


def _write(decoded: Decoded, directory: Path) -> None:
    partial = directory.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    image = decoded.train.images.shape[1:]
    digest = hashlib.sha256(json.dumps([image, decoded.class_names]).encode())
    for name, part in (("train", decoded.train), ("test", decoded.test)):
        if part is not None:
            np.save(partial / f"{name}-images.npy", part.images)
            np.save(partial / f"{name}-labels.npy", part.labels)
            digest.update(part.images.data)
            digest.update(part.labels.data)
    about = {
        "image": image,
        "class_names": decoded.class_names,
        "fingerprint": digest.hexdigest(),
        "test_images": len(decoded.test.labels) if decoded.test else 0,
    }
    (partial / "about.json").write_text(json.dumps(about))
    partial.rename(directory)
