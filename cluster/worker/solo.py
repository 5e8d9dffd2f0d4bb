"""Trains a study's only trial to its end, without a backend. It runs in a child process."""

from cluster.worker.context import Job, WorkerContext
from cluster.worker.runner import TrialRunner

PROGRESS = "tunefleet-epoch "  # begins each line of output that gives the epochs done


def train(job: Job) -> None:
    runner = TrialRunner(WorkerContext(job), 0)
    while not runner.trial.ended:
        runner.step()
        print(f"\n{PROGRESS}{len(runner.trial.epochs)}", flush=True)
