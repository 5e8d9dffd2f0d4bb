"""Child processes that cannot outlive their parent, and that print only to a log.

Ray and TensorFlow run in these, so the caller's process keeps its signals, its environment and
its terminal.
"""

from cluster.processes.child import Child, DiedError, Log
from cluster.processes.starting import (
    SHARED,
    call,
    head_starts,
    share_keras,
    start,
    start_early,
    start_from_shared,
)

__all__ = [
    "SHARED",
    "Child",
    "DiedError",
    "Log",
    "call",
    "head_starts",
    "share_keras",
    "start",
    "start_early",
    "start_from_shared",
]
