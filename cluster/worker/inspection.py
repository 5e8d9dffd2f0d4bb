"""Tries the user's code before any cluster starts. It runs in a process of its own."""

from cluster.config.schema import Config
from cluster.store.records import DataSummary, Findings
from cluster.worker.tasks.table import task_of


def inspect_code(
    config: Config, precision: str, earlier: Findings | None, data: DataSummary | None
) -> Findings:
    return task_of(config).check(precision, earlier, data)
