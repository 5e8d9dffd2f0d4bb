"""A user's own training loop, in any framework."""

import inspect
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cluster.store.records import DataSummary, Findings, Trial
from cluster.worker import sources
from cluster.worker.tasks.task import ExportRequest, ExportResult, Task
from trainables.data.images import DataShape
from trainables.errors import InputError
from trainables.protocol import Trainable, TrialContext

if TYPE_CHECKING:
    from cluster.worker.context import WorkerContext
    from cluster.worker.tasks.choices import Choices


class TrainableTask(Task):
    key, is_keras_model, checking = "trainable", False, "loading the trainable"

    def load_code(self, root: Path, source: Mapping[str, bytes], shape: DataShape | None) -> Any:
        return sources.import_named(self.config, self.key, root, source)

    def check(
        self, precision: str, earlier: Findings | None, summary: DataSummary | None
    ) -> Findings:
        kind = self.load_code(*self.user_files(), None)
        if not inspect.isclass(kind):
            raise InputError("trainable: it must name a class; for a builder function, use model")
        if missing := [name for name in ("train_epoch", "save", "load") if not hasattr(kind, name)]:
            raise InputError(f"trainable: {kind.__name__} has no {' or '.join(missing)} method")
        try:
            inspect.signature(kind).bind("params", "context")
        except TypeError:
            raise InputError(f"trainable: {kind.__name__}() must take (params, context)") from None
        return Findings(precision=precision)

    def trainable(
        self, context: WorkerContext, trial: Trial, choices: Choices | None, training: TrialContext
    ) -> Trainable:
        params = trial.model_copy(deep=True).params  # the user's code may change them
        made: Trainable = context.code(params, training)
        return made

    def export(
        self, context: WorkerContext, request: ExportRequest, checkpoint: Path
    ) -> ExportResult:
        shutil.copytree(checkpoint, request.target)
        return ExportResult()
