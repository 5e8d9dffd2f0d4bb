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
    """On the node."""
    if not store.exists():
        raise unseen(store.files.location)
    store.files.write(_name(node), b"")


def require(store: Store, node: str) -> None:
    """On the driver. Reading alone would not do: a launcher may have copied the study over."""
    if _name(node).removeprefix("proofs/") not in store.files.names("proofs"):
        raise unseen(store.files.location, node)
    store.files.delete(_name(node))
