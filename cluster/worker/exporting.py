"""Writes a chosen trial's model. It runs in a child process."""

from cluster.worker.context import Job, WorkerContext
from cluster.worker.restoring import checkpoint
from cluster.worker.tasks.task import ExportRequest, ExportResult


def export(job: Job, request: ExportRequest) -> ExportResult:
    context = WorkerContext(job)
    with checkpoint(context, request.trial, request.epoch) as directory:
        return context.task.export(context, request, directory)
