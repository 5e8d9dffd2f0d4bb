"""Trains one trial without a backend, for an export. It runs in a child process."""

from cluster.store import checkpoints
from cluster.store.directory import Store
from cluster.store.records import Trial
from cluster.worker.context import Job, WorkerContext
from cluster.worker.restoring import checkpoint
from cluster.worker.runner import TrialRunner

PROGRESS = "tunefleet-epoch "  # begins each line of output that gives the epochs done


def rebuild_checkpoint(job: Job, trial: Trial, location: str, copy: Trial) -> None:
    """For a copy of the trial's first epochs, in the study at `location`."""
    with checkpoint(WorkerContext(job), trial, len(copy.epochs)) as directory:
        checkpoints.write(Store(location), copy, checkpoints.pack(directory))


def train(job: Job) -> None:
    """Train a study's only trial to its end."""
    runner = TrialRunner(context := WorkerContext(job), 0)
    while not runner.trial.ended:
        runner.step()
        print(f"\n{PROGRESS}{len(runner.trial.epochs)}", flush=True)
    context.background.wait_for_all()
