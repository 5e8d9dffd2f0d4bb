"""Runs the user's Tune callbacks, and keeps the files that they write."""

from functools import partialmethod
from pathlib import Path
from typing import Any

from ray.air.constants import EXPR_ERROR_FILE
from ray.tune import Callback
from ray.tune.experiment import Trial
from ray.tune.logger import JsonLoggerCallback

from cluster.backends.coordinator import Coordinator
from cluster.backends.ray_tune.control import Unsaved, ending_the_search
from cluster.backends.ray_tune.results import HEAD, IDLE, PLACE
from cluster.errors import StudyError
from cluster.store.files import Files
from trainables.user_code import describe


class UserCallbacks(Unsaved, Callback):
    """The one callback that Tune is given. It passes each call on to the user's."""

    def __init__(
        self, callbacks: list[Callback], coordinator: Coordinator, files: Files, run: int
    ) -> None:
        self._callbacks, self._coordinator = callbacks, coordinator
        self._files, self._folder = files, f"tune/run-{run:04}"
        self._last_epoch = {n: len(trial.epochs) for n, trial in coordinator.trials.items()}
        self._trials: list[Trial] = []
        self._open: set[Trial] = set()

    def _forward(self, hook: str, **info: Any) -> None:
        with ending_the_search():
            for callback in self._callbacks:
                _call(callback, hook, **info)

    # Tune passes every argument by name.
    setup = partialmethod(_forward, "setup")
    on_step_end = partialmethod(_forward, "on_step_end")
    on_trial_recover = partialmethod(_forward, "on_trial_recover")

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        self._trials = trials
        self._forward("on_step_begin", iteration=iteration, trials=trials, **info)

    def on_trial_start(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self._open.add(trial)
        self._forward("on_trial_start", iteration=iteration, trials=trials, trial=trial, **info)

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        number = result["trial"]
        for key in (HEAD, PLACE, IDLE):
            result.pop(key, None)
        # Known only here, after the scheduler has decided. Tune keeps it in `last_result` too.
        stored = self._coordinator.trials[number]
        result["status"] = stored.status if result["done"] else "running"
        # A step may train nothing, as when it fails or the time is up.
        if result["epoch"] <= self._last_epoch.get(number, 0):
            return
        self._last_epoch[number] = result["epoch"]
        self._forward(
            "on_trial_result",
            iteration=iteration,
            trials=trials,
            trial=trial,
            result=result,
            **info,
        )

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self._end_trial("on_trial_complete", trial, iteration=iteration, trials=trials, **info)

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self._end_trial("on_trial_error", trial, iteration=iteration, trials=trials, **info)

    def end(self) -> None:
        """Call `on_experiment_end`, which Tune does not when the search leaves it early."""
        try:
            for callback in self._callbacks:
                _call(callback, "on_experiment_end", trials=self._trials)
        finally:
            for trial in self._open:
                self._keep_files(trial)

    def _end_trial(self, hook: str, trial: Trial, **info: Any) -> None:
        with ending_the_search():
            for callback in self._callbacks:
                # It wrote params.json at the start, before a builder's parameters were known.
                if isinstance(callback, JsonLoggerCallback) and trial in self._open:
                    callback.update_config(trial, trial.config)
                _call(callback, hook, trial=trial, **info)
            self._open.discard(trial)
            self._keep_files(trial)

    def _keep_files(self, trial: Trial) -> None:
        """Copy the trial's folder from Ray's temporary directory into the study."""
        if not trial.local_path:
            return
        folder = Path(trial.local_path)
        for path in folder.rglob("*"):
            # A study holds no pickles, and no traceback that has not been cleared of secrets.
            if path.is_file() and path.suffix != ".pkl" and path.name != EXPR_ERROR_FILE:
                name = path.relative_to(folder.parent).as_posix()
                self._files.write(f"{self._folder}/{name}", path.read_bytes())


def _call(callback: Callback, hook: str, **info: Any) -> None:
    try:
        getattr(callback, hook)(**info)
    except (Exception, SystemExit) as error:
        where = f"{type(callback).__name__}.{hook}"
        raise StudyError(f"callbacks: {where}: {describe(error, ())}") from error
