"""Decoded images, shared through the store to machines that may not have the data."""

import io
from typing import Any

import numpy as np

from cluster.errors import StudyError
from cluster.store.directory import Store
from cluster.store.records import DataSummary
from trainables.data.cache import Cached
from trainables.data.images import Decoded, Labelled, Progress, Source


def share_images(store: Store, cached: Cached) -> None:
    folder = f"data/{cached.fingerprint}"
    present = store.files.names(folder)
    for path in cached.directory.glob("*.npy"):
        if path.name not in present:
            store.files.write(f"{folder}/{path.name}", path.read_bytes())


def delete_shared_images(store: Store) -> None:
    for name in store.files.names("data"):
        store.files.delete(f"data/{name}")


def shared_images(store: Store, data: DataSummary) -> Source:
    def array(name: str) -> Any:
        if (content := store.files.read(f"data/{data.fingerprint}/{name}.npy")) is None:
            raise StudyError(f"the images have gone from {store.files.location}")
        return np.load(io.BytesIO(content))

    def part(name: str) -> Labelled:
        return Labelled(array(f"{name}-images"), array(f"{name}-labels"))

    def decode(progress: Progress) -> Decoded:
        return Decoded(part("train"), part("test") if data.test else None, data.shape.class_names)

    return Source(data.fingerprint, decode)
