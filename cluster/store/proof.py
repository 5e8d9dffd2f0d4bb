"""Shows that another machine reads and writes the very directory that the driver does."""

import hashlib
import socket
import time
from collections.abc import Callable

import psutil

from cluster.errors import StudyError
from cluster.store.directory import Store

_ADVICE = "put storage on a mount that every node shares, or on S3"
_NFS_CACHE_SECONDS = (
    65  # by default, a client may say "not found" for a minute after it last looked
)


def _name(node: str) -> str:
    return f"proofs/{hashlib.sha256(node.encode()).hexdigest()[:20]}"


def _unseen(location: str, node: str | None = None) -> StudyError:
    return StudyError(f"node {node or socket.gethostname()} cannot see {location}; {_ADVICE}")


def _is_soon_seen(store: Store, look: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _NFS_CACHE_SECONDS
    while not (is_seen := look()) and _is_on_nfs(store) and time.monotonic() < deadline:
        time.sleep(1)
    return is_seen


def _is_on_nfs(store: Store) -> bool:
    folder = store.files.local
    mounts = (part for part in psutil.disk_partitions(all=True) if part.fstype.startswith("nfs"))
    return folder is not None and any(folder.is_relative_to(part.mountpoint) for part in mounts)


def require_study(store: Store) -> None:
    """On the node: raise unless the study is there."""
    if not _is_soon_seen(store, store.exists):
        raise _unseen(store.files.location)


def offer(store: Store, node: str) -> None:
    """On the node: write a file that the driver looks for with `require`."""
    require_study(store)
    store.files.write(_name(node), b"")


def require(store: Store, node: str) -> None:
    """On the driver: raise unless the file that the node wrote with `offer` is visible.

    That the node can read the study proves nothing, since `ray up` may have copied it there.
    """
    name = _name(node).removeprefix("proofs/")
    if not _is_soon_seen(store, lambda: name in store.files.names("proofs")):
        raise _unseen(store.files.location, node)
    store.files.delete(_name(node))
