"""Fills the cache from another machine's entry. A copy that breaks off goes on where it was."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from trainables.data import cache
from trainables.data.cache import Cached
from trainables.errors import InputError

FILES_AT_ONCE = 8
_TRIES = 3


def copy_in(fingerprint: str, read: Callable[[str], bytes]) -> None:
    """`read` gives the entry's files by name."""
    directory = cache.data_folder() / fingerprint
    with cache.writing(fingerprint):
        if cache.lookup(fingerprint):  # another of this machine's workers was first
            return
        wanted = Cached.described_by(read(cache.ABOUT_FILE), directory)
        directory.mkdir(exist_ok=True)
        (directory / cache.ABOUT_FILE).unlink(missing_ok=True)

        def is_here(name: str) -> bool:
            path = directory / name
            return path.is_file() and cache.size_and_crc(path) == wanted.files[name]

        def copy(name: str) -> None:
            for _ in range(_TRIES):
                (directory / name).write_bytes(read(name))
                if is_here(name):
                    return
            raise InputError(f"{name} of the shared images keeps arriving damaged")

        # Only plain names, so that what the store holds cannot write outside the cache.
        names = [name for name in wanted.files if (directory / name).parent == directory]
        missing = [name for name in names if not is_here(name)]
        cache.require_disk(sum(wanted.files[name][0] for name in missing), "the study's images")
        in_parallel(copy, missing)
        (directory / cache.ABOUT_FILE).write_bytes(wanted.about())  # last, so it marks a whole copy


def in_parallel(
    action: Callable[[str], None],
    names: Iterable[str],
    finished: Callable[[int], None] = lambda count: None,
) -> None:
    with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
        # On an error or an interrupt, `map` cancels those that have not begun.
        for count, _ in enumerate(pool.map(action, names), 1):
            finished(count)
