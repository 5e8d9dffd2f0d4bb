"""Decoded images, shared through the store to machines that may not have the data."""

from cluster.errors import StudyError
from cluster.store.directory import Store
from trainables.data import cache, copying
from trainables.data.cache import Cached
from trainables.data.images import Progress


def share_images(store: Store, cached: Cached, progress: Progress) -> None:
    """Files that an earlier run has written whole are not written again."""
    folder = f"data/{cached.fingerprint}"
    present = store.files.sizes(folder)
    missing = [name for name, (size, _) in cached.files.items() if present.get(name) != size]

    def write(name: str) -> None:
        store.files.write(f"{folder}/{name}", (cached.directory / name).read_bytes())

    label = "lending the images to the other machines"
    copying.in_parallel(write, missing, lambda done: progress(label, done, len(missing)))
    write(cache.ABOUT_FILE)


def delete_shared_images(store: Store) -> None:
    copying.in_parallel(lambda name: store.files.delete(f"data/{name}"), store.files.names("data"))


def fetch_shared_images(store: Store, fingerprint: str) -> None:
    """They stay in this machine's cache, for any later study of the same images."""

    def read(name: str) -> bytes:
        if (content := store.files.read(f"data/{fingerprint}/{name}")) is None:
            raise StudyError(f"the images have gone from {store.files.location}")
        return content

    if cache.lookup(fingerprint) is None:
        copying.copy_in(fingerprint, read)
