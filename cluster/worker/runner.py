"""One trial on one worker."""

import errno
import math
import tempfile
import time
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import IO, Any

from cluster.errors import StudyError
from cluster.search.schedulers.scheduler import rung_epochs
from cluster.store import checkpoints
from cluster.store.attempts import Attempt
from cluster.store.clock import clock
from cluster.store.heads import Head
from cluster.store.records import Epoch, Trial
from cluster.worker.context import WorkerContext
from cluster.worker.restoring import restore
from cluster.worker.watchdog import deadline
from trainables.credentials import redact
from trainables.errors import InfeasibleError, InputError
from trainables.training import metrics
from trainables.training.repeats import Repeats
from trainables.user_code import describe

_UPLOADS = ThreadPoolExecutor(1)


class TrialRunner:
    def __init__(self, context: WorkerContext, number: int, head: Head | None = None) -> None:
        """`head` is from the coordinator. Without it, the trial is taken over from the store."""
        self._context, self._store, self._config = context, context.store, context.config
        self._background, run = context.background, context.run.number
        if head:
            self._attempt = Attempt(self._store, run, head, self._store.whole(head))
        else:
            self._attempt = Attempt.take_over(self._store, run, number)
        self._choices = context.task.choices(context.run, self._attempt.trial)
        self._trainable: Repeats | None = None
        self.has_raised = False  # then the process may be spoiled, as by a CUDA fault
        self._warning: str | None = None
        self._upload: tuple[Trial, Future[None]] | None = None
        # Still marked running: its worker died, perhaps before reporting an epoch at a rung.
        self._must_report = self._attempt.trial.status == "running"
        self.committed = self._attempt.head  # for the coordinator

    @property
    def trial(self) -> Trial:
        """With an epoch whose upload may still be under way."""
        return self._upload[0] if self._upload else self._attempt.trial

    def step(self) -> None:
        """Train the next epoch and commit it, or commit the reason why that failed."""
        if self.trial.ended or self._must_report:
            self._must_report = False
            return
        if self._trainable is None:
            self._begin()
            if self.trial.ended:
                return
            self._context.set_up()
        elif len(self.trial.epochs) in rung_epochs(self._config.search):
            self._note_going_on()
        try:
            after, checkpoint = self._train()
        except StudyError:
            raise
        except InfeasibleError as error:
            self._await_upload()
            self._commit(self.trial.but(status="failed", reason=_storable(error), infeasible=True))
            return
        except (Exception, SystemExit) as error:
            if _is_shutdown(error):
                raise
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise StudyError(f"the disk of {self._context.worker} is full") from error
            traceback.print_exc()
            self.has_raised = True
            self._fail(describe(error, self._context.user_files), traceback.format_exc())
            return
        self._await_upload()
        if self._may_train_on(after):
            self._upload = after, _UPLOADS.submit(self._store_epoch, after, checkpoint)
        else:
            self._store_epoch(after, checkpoint)

    def _begin(self) -> None:
        if self._attempt.has_rival:
            self._attempt.begin(self._going_on)
            self.committed = self._attempt.head
        else:
            self._note_going_on()

    def _note_going_on(self) -> None:
        """It is written while the epoch trains."""
        self._background.run("record", self._attempt.prepare(self._going_on(self.trial)))

    def _may_train_on(self, after: Trial) -> bool:
        """A GPU should not wait for storage, unless the next word may be to stop."""
        search = self._config.search
        may_stop = after.ended or len(after.epochs) in rung_epochs(search) or search.time_limit
        return self._context.has_gpu and not may_stop

    def _await_upload(self) -> None:
        if self._upload:
            (_, upload), self._upload = self._upload, None
            upload.result()

    def _store_epoch(self, after: Trial, checkpoint: IO[bytes] | None) -> None:
        if checkpoint is not None:
            checkpoints.write(self._store, after, checkpoint)
        self._commit(after)

    def _going_on(self, trial: Trial) -> Trial:
        """Recorded, so that no later run judges the trial again at a rung that it has passed."""
        if trial.ended:
            return trial
        worker, passed = self._context.worker, len(trial.epochs)
        return trial.but(status="running", worker=worker, passed=passed, taken=time.time())

    def _train(self) -> tuple[Trial, IO[bytes] | None]:
        started, epoch = clock().read(), len(self.trial.epochs) + 1
        limit = self._config.search.epoch_timeout
        if self._trainable is None:
            with deadline(limit and limit * epoch, self._time_out):  # it may rebuild each epoch
                self._trainable, self._warning = restore(
                    self._context, self.trial, self._choices, epoch - 1
                )
        with deadline(limit, self._time_out):
            if (reported := self._trainable.train_epoch(epoch)) is None:
                return self._finished_early(self.trial), None
            each = list(map(self._checked, reported))
            mean, ends = _mean(each), self._is_last(epoch)
            is_candidate = ends or not self._context.run.is_refit  # a refit keeps its last epoch
            record = Epoch(
                metrics=mean,
                scored=is_candidate and self._config.objective.metric in mean,
                each=each if len(each) > 1 else [],
                seconds=clock().read() - started,
                ended=time.time(),
                worker=self._context.worker,
                attempt=self._attempt.name,
            )
            earlier = self.trial.epochs
            if any(isinstance(one, metrics.FinalMetrics) for one in reported):
                earlier = [old.model_copy(update={"scored": False}) for old in earlier]
            after = self._outcome(self.trial.but(epochs=[*earlier, record]), ends)
            if checkpoints.name_of(after, epoch) not in checkpoints.needed(
                after, self._context.run.ranking
            ):
                return after, None
            with tempfile.TemporaryDirectory() as directory:
                self._trainable.save(Path(directory))
                return after, checkpoints.pack(Path(directory))

    def _checked(self, reported: Any) -> dict[str, float | None]:
        required = not self._context.run.findings.traits.objective_at_end
        return metrics.for_the_record(reported, self._config.objective.metric, required)

    def _is_last(self, epoch: int) -> bool:
        if epoch >= self._config.search.max_epochs:
            return True
        # An export's further training runs for the epochs that were asked for.
        may_stop = (
            not self._context.run.further or self._context.run.findings.traits.objective_at_end
        )
        return bool(may_stop and self._trainable and self._trainable.should_stop())

    def _outcome(self, trial: Trial, ends: bool) -> Trial:
        last, epoch = trial.epochs[-1], len(trial.epochs)
        # An export's further training can pass over an epoch whose validation went wrong.
        validated = () if self._context.run.further else ("val_loss", self._config.objective.metric)
        for name in ("loss", *validated):
            if last.metrics.get(name, 0) is None:
                return trial.but(
                    status="diverged", reason=f"{name} was not finite in epoch {epoch}"
                )
        if not ends:
            return trial
        if not last.scored:
            raise InputError(f"fit has ended without returning {self._config.objective.metric}")
        is_early = epoch < self._config.search.max_epochs
        return self._finished_early(trial) if is_early else trial.but(status="completed")

    def _finished_early(self, trial: Trial) -> Trial:
        if self._context.run.is_refit:  # only now is it known that the epoch before was its last
            *earlier, last = trial.epochs
            trial = trial.but(epochs=[*earlier, last.model_copy(update={"scored": True})])
        reason = f"finished early, after epoch {len(trial.epochs)}"
        return trial.but(status="completed", reason=reason)

    def _time_out(self, stack: str) -> None:
        limit = self._config.search.epoch_timeout
        self._fail(f"an epoch outlasted search.epoch_timeout ({limit:g} s)", stack)

    def _fail(self, reason: str, stack: str) -> None:
        self._await_upload()
        why = {"reason": _storable(reason), "traceback": _storable(stack)}
        self._commit(self.trial.but(status="failed", provisional=True, **why))

    def _commit(self, after: Trial) -> None:
        before, after = self._attempt.trial, after.but(warning=after.warning or self._warning)
        if self._choices and (after.epochs or after.ended):
            after = after.but(
                params=dict(self._choices.params), declared=dict(self._choices.declared)
            )
        self._background.wait("record")
        self._attempt.commit(after.but(worker=None) if after.ended else after)
        self.committed, ranking = self._attempt.head, self._context.run.ranking
        if spare := checkpoints.needed(before, ranking) - checkpoints.needed(after, ranking):
            self._background.wait("deleting")  # so that they cannot pile up
            self._background.run("deleting", partial(self._delete, spare))

    def _delete(self, names: set[str]) -> None:
        """Unless a later attempt has begun from a record that still needs them."""
        latest = self._store.latest_attempt(self.trial.number)
        if latest and latest != self._attempt.name:
            successor = self._store.whole(self._store.read_head(self.trial.number, latest))
            names = names - checkpoints.needed(successor, self._context.run.ranking)
        for name in names:
            self._store.files.delete(name)


def _storable(said: object) -> str:
    """A file's name in it may not be valid UTF-8."""
    return redact(str(said)).encode(errors="backslashreplace").decode()


def _is_shutdown(error: BaseException) -> bool:
    """Ray turns SIGTERM into SystemExit. That ends a worker, and is no fault of the trial's."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_rays = frames[-1].f_globals.get("__name__", "").startswith("ray.")
    return isinstance(error, SystemExit) and is_rays


def _mean(each: list[dict[str, float | None]]) -> dict[str, float | None]:
    shared = (name for name in each[0] if all(name in one for one in each))
    columns = {name: [one[name] for one in each] for name in shared}
    return {
        name: None if None in values else math.fsum(filter(None, values)) / len(values)
        for name, values in columns.items()
    }
