"""Backbones and frozen weights. A study holds each once, and a machine copies it to its cache."""

import tempfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePath

from cluster.errors import StudyError
from cluster.store.directory import Store
from trainables.data import frozen_cache
from trainables.models.pretrained import Backbone

_FOLDER = "weights"


def upload(store: Store, names: Iterable[str]) -> None:
    """From this machine's cache, unless the study has them."""
    for name in set(names) - store.uploaded_weights:
        path, stored = frozen_cache.find_intact(name), store.files.sizes(_FOLDER).get(name)
        if path and stored != path.stat().st_size:
            with path.open("rb") as content:
                store.files.write_from(f"{_FOLDER}/{name}", content)
        elif not stored:
            raise StudyError(f"{name} has gone from {frozen_cache.folder()}")
        store.uploaded_weights.add(name)


def download(store: Store, name: str) -> bool:
    """Into this machine's cache. False if it is missing, or does not match its checksum."""
    if frozen_cache.find_intact(name):
        return True
    with tempfile.TemporaryFile() as content:
        is_there = store.files.read_into(f"{_FOLDER}/{name}", content)
        return is_there and frozen_cache.add(content, PurePath(name).suffix) == name


def require_backbones(store: Store, backbones: Mapping[str, Backbone]) -> None:
    """In this machine's cache."""
    for name, backbone in backbones.items():
        if not download(store, backbone.file):
            raise StudyError(
                f"the study's copy of {name} is missing or damaged: {_FOLDER}/{backbone.file}"
            )


def frozen_weights(store: Store) -> set[str]:
    """The names of those that checkpoints may need."""
    return {name for name in store.files.names(_FOLDER) if name.endswith(".npz")}


def delete(store: Store, names: Collection[str]) -> None:
    store.uploaded_weights.difference_update(names)
    for name in names:
        store.files.delete(f"{_FOLDER}/{name}")
