"""The trainable for a HyperModel that overrides `fit`."""

import json
import weakref
from collections.abc import Mapping
from pathlib import Path

from trainables.builders.called_each_epoch import CalledEachEpoch
from trainables.builders.called_once import CalledOnce
from trainables.builders.coroutine import Coroutine
from trainables.builders.fit_records import FinishedEpoch, FitSetup
from trainables.builders.resume_point import ResumePoint
from trainables.builders.stint import Stint
from trainables.errors import FitEndedError, NotResumableError
from trainables.training.classifier import SCALING_FILE

_ENDED_FILE = "ended.json"


class FitOverride:
    def __init__(self, setup: FitSetup, stint: Stint | None = None) -> None:
        kind = CalledOnce if setup.recipe.traits.fit_calls == "once" else CalledEachEpoch
        self.stint = stint or kind(setup)
        self._running: Coroutine[FinishedEpoch | bool] = Coroutine(self.stint.run)
        weakref.finalize(self, self._running.close).atexit = False
        self._epoch: FinishedEpoch | None = None
        self._metrics: Mapping[str, float] = {}
        self._ended: dict[str, bytes] = {}  # its checkpoint, if it ended while other repeats go on

    def train_epoch(self, epoch: int) -> Mapping[str, float]:
        finished = None if self._ended else self._running.advance()
        if not isinstance(finished, FinishedEpoch):
            raise FitEndedError(self._metrics)
        self._epoch, self._metrics = finished, finished.metrics
        return finished.metrics

    def should_stop(self) -> bool:
        has_ended = self._ended or (self._epoch and self._epoch.is_last)
        return bool(has_ended) or self.stint.patience.has_run_out()

    def save(self, directory: Path) -> None:
        for name, content in self._ended.items():
            (directory / name).write_bytes(content)
        if not (epoch := self._epoch):
            return
        self.stint.engine.weights_writer.write(epoch.scored_weights, directory)
        (directory / SCALING_FILE).write_text(json.dumps(self.stint.engine.encoding.scaling))
        epoch.validated.probe.save(directory)
        self.stint.patience.save(directory)
        if epoch.is_last:
            (directory / _ENDED_FILE).write_text(
                json.dumps({"metrics": epoch.metrics, "max_epochs": self.stint.setup.max_epochs})
            )
        elif isinstance(epoch.resume_point, ResumePoint):
            epoch.resume_point.save(directory, epoch.scored_weights)
        else:
            ResumePoint.save_why_not(directory, epoch.resume_point)

    def load(self, directory: Path) -> None:
        if (directory / _ENDED_FILE).exists():
            ended = json.loads((directory / _ENDED_FILE).read_bytes())
            if ended["max_epochs"] != self.stint.setup.max_epochs:
                raise NotResumableError("fit had ended, and is now given more epochs")
            self._ended = {path.name: path.read_bytes() for path in directory.iterdir()}
            self._metrics = ended["metrics"]
            return
        self.stint.resume_from = ResumePoint.load(directory)
        self.stint.patience.load(directory)
        try:
            self._running.advance()
        except NotResumableError:
            raise
        except Exception as error:  # such as code between two fits that needs trained weights
            raise NotResumableError(f"running fit again raised {error!r:.200}") from error
