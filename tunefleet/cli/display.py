"""Progress on stderr: a live table on a terminal, and plain lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from cluster.analysis.leaderboard import Result
from cluster.analysis.progress import Snapshot
from cluster.analysis.wording import score
from cluster.study import Observer
from tunefleet.cli import text

_TABLE_ROWS = 12


class _LogDisplay(Observer):
    def __init__(self) -> None:
        self._started = time.monotonic()
        self._step: tuple[str, int] | None = None
        self._printed: dict[int, tuple[int, str | None]] = {}

    def _clock(self) -> str:
        return text.duration(time.monotonic() - self._started)

    def note(self, message: str) -> None:
        print(f"[{self._clock()}] {text.printable(message)}", file=sys.stderr, flush=True)

    def warn(self, message: str) -> None:
        self.note(f"warning: {message}")

    def working(self, label: str, done: int = 0, total: int = 0) -> None:
        quarter = 4 * done // total if total else 0  # a log gets one line for each quarter
        step = (label, quarter)
        if step != self._step:
            self.note(f"{label}: {done / total:.0%}" if total else label)
        self._step = step

    def update(self, snapshot: Snapshot) -> None:
        config, left = snapshot.run.config, snapshot.seconds_left
        for trial in snapshot.changed:
            epochs = len(trial.epochs)
            state = (epochs, trial.status if trial.ended else None)
            if state == self._printed.get(trial.number, (0, None)):
                continue
            self._printed[trial.number] = state
            if trial.origin is None:
                name = f"trial {trial.number}"
            else:
                name = f"trial {trial.origin}, seed {trial.first_repeat}"
            parts = [name, f"epoch {epochs}/{config.search.max_epochs}"]
            if trial.epochs and trial.epochs[-1].scored:
                metric = config.objective.metric
                parts.append(f"{metric} {score(trial.epochs[-1].metrics[metric])}")
            if trial.ended:
                parts.append(f"{trial.status}: {trial.reason}" if trial.reason else trial.status)
            if left:
                parts.append(f"(about {text.duration(left)} left)")
            self.note("  ".join(parts))


class _LiveDisplay(_LogDisplay):
    def __init__(self, live: Live) -> None:
        super().__init__()
        self._live = live

    def note(self, message: str) -> None:
        self._live.console.print(Text(text.printable(message)))

    def working(self, label: str, done: int = 0, total: int = 0) -> None:
        if total:
            self._show(label, ProgressBar(total, done, width=60))
        else:
            self._show(label)

    def update(self, snapshot: Snapshot) -> None:
        run, left = snapshot.run, snapshot.seconds_left
        ended = sum(trial.ended for trial in snapshot.trials)
        elapsed = time.monotonic() - self._started
        heading = f"{ended} of {run.trials} trials ended, {self._clock()} elapsed"
        if left is not None:
            heading += f", about {text.duration(left)} left"
        ranked = list(enumerate(run.ranking.best_first(snapshot.trials), 1))
        rows = min(_TABLE_ROWS, max(2, self._live.console.height - 5))
        # The rows go to the leader, then to what is training now, then to the next best.
        leader, rest = ranked[:1], ranked[1:]
        running = [(rank, trial) for rank, trial in rest if trial.status == "running"]
        others = [(rank, trial) for rank, trial in rest if trial.status != "running"]
        shown = sorted((leader + running + others)[:rows])
        results = [Result.of(trial, run.ranking) for _, trial in shown]
        table = text.table(results, run.config.objective, (rank for rank, _ in shown))
        bar = ProgressBar(elapsed + (left or 0), 0 if left is None else elapsed, width=60)
        self._show(heading, bar, "", table if results else "starting workers")

    def _show(self, *parts: RenderableType) -> None:
        plain = (
            Text(p, no_wrap=True, overflow="ellipsis") if isinstance(p, str) else p for p in parts
        )
        self._live.update(Group(*plain), refresh=True)


@contextmanager
def for_stderr() -> Iterator[Observer]:
    console = Console(stderr=True)
    if not sys.stderr.isatty() or console.is_dumb_terminal:
        yield _LogDisplay()
        return
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        yield _LiveDisplay(live)
