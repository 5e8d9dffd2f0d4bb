"""Shows that another machine reads and writes the very directory that the driver does."""

import hashlib
import socket

from cluster.errors import StudyError
from cluster.store.directory import Store

_ADVICE = "put storage on a mount that every node shares, or on S3"


def _name(node: str) -> str:
    return f"proofs/{hashlib.sha256(node.encode()).hexdigest()[:20]}"


def unseen(location: str, node: str | None = None) -> StudyError:
    return StudyError(f"node {node or socket.gethostname()} cannot see {location}; {_ADVICE}")


def offer(store: Store, node: str) -> None:
    """On the node: write a file that the driver looks for with `require`."""
    if not store.exists():
        raise unseen(store.files.location)
    store.files.write(_name(node), b"")


def require(store: Store, node: str) -> None:
    """On the driver: raise unless the file that the node wrote with `offer` is visible.

    That the node can read the study proves nothing, since `ray up` may have copied it there.
    """
    if _name(node).removeprefix("proofs/") not in store.files.names("proofs"):
        raise unseen(store.files.location, node)
    store.files.delete(_name(node))
