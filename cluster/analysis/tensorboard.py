"""A study as TensorBoard event files: a run for each trial, with its curves and parameters."""

import json
from contextlib import closing
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter
from tensorboardX.summary import hparams

from cluster.store.records import Run, Trial

FILE = "events.out.tfevents.tunefleet"


def write(run: Run, trials: list[Trial], folder: Path) -> None:
    """Write a folder for each trial that has trained. A second call replaces the files."""
    for trial in trials:
        if not trial.epochs:
            continue
        run_folder = folder.absolute() / f"trial-{trial.number:05}"
        run_folder.mkdir(parents=True, exist_ok=True)
        with closing(RecordWriter(str(run_folder / FILE))) as writer:
            for event in _events(run, trial):
                writer.write(event.SerializeToString())


def _events(run: Run, trial: Trial) -> list[Any]:
    params = {
        name: value if isinstance(value, int | float | str) else json.dumps(value)
        for name, value in trial.params.items()
    }
    began = trial.epochs[0].ended - trial.epochs[0].seconds
    # With no experiment summary, TensorBoard takes the union of all the trials' parameters.
    _, start, _ = hparams(params, {})
    events = [Event(wall_time=began, file_version="brain.Event:2")]
    events.append(Event(wall_time=began, summary=start))
    for number, epoch in enumerate(trial.epochs, 1):
        scalars = dict(epoch.metrics)
        if number == len(trial.epochs):
            scalars.setdefault("score", run.ranking.score(trial))
        values = [Summary.Value(tag=t, simple_value=v) for t, v in scalars.items() if v is not None]
        events.append(Event(wall_time=epoch.ended, step=number, summary=Summary(value=values)))
    return events
