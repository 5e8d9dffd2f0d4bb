"""Child processes that cannot outlive their parent, and that print only to a log.

Ray and TensorFlow run in these, so the caller's process keeps its signals, its environment and
its terminal.
"""

from cluster.processes.child import Child, DiedError, Log
from cluster.processes.spawning import own_scratch
from cluster.processes.starting import (
    TEMPLATE_VARIABLE,
    call,
    process_pool,
    start,
    start_early,
    start_from_template,
    with_template,
)

__all__ = [
    "TEMPLATE_VARIABLE",
    "Child",
    "DiedError",
    "Log",
    "call",
    "own_scratch",
    "process_pool",
    "start",
    "start_early",
    "start_from_template",
    "with_template",
]
