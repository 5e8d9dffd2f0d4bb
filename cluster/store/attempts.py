"""The right to change one trial."""

from collections.abc import Callable
from typing import Self

from cluster.errors import StudyError
from cluster.store.directory import Store
from cluster.store.heads import EPOCHS_PER_FILE, EarlierEpochs, Head, attempt_name, count_of
from cluster.store.records import Trial, run_of


class SupersededError(StudyError):
    """A later attempt has taken the trial over."""


class Attempt:
    """It copies the trial into a file of its own, and readers take the latest attempt's file.

    So a writer that was given up for dead changes nothing that anyone reads.
    """

    def __init__(self, store: Store, run: int, head: Head, trial: Trial, count: int = 0) -> None:
        """For a trial whose last writer is known to have stopped at `head`. Nothing is read."""
        self._store, self.head, self.trial = store, head, trial
        self.name = attempt_name(run, max(count, count_of(head.attempt)) + 1)
        self._rival: Head | None = None

    @classmethod
    def take_over(cls, store: Store, run: int, number: int, count: int = 0) -> Self:
        """From whoever may still be writing. It also outranks attempts up to `count`."""
        head = store.head(number)
        if head is None:
            raise StudyError(f"trial {number} is missing from {store.files.location}")
        if run_of(head.attempt) > run:
            raise SupersededError("a later run has taken the study over")
        attempt = cls(store, run, head, store.whole(head), count)
        attempt._rival = head
        return attempt

    @property
    def has_rival(self) -> bool:
        return self._rival is not None

    def begin(self, change: Callable[[Trial], Trial]) -> None:
        """The first commit, which shuts the previous writer out."""
        self.commit(change(self.trial))
        if rival := self._rival:
            self._rival = None
            if self._store.latest_attempt(rival.number) != self.name:
                raise SupersededError(f"another process has taken trial {rival.number} over")
            # Since we read, it may have committed an epoch and deleted the older checkpoint.
            if (latest := self._store.read_head(rival.number, rival.attempt)) != rival:
                self.head, self.trial = latest, self._store.whole(latest)
                self.commit(change(self.trial))

    def commit(self, trial: Trial) -> None:
        self.prepare(trial)()

    def prepare(self, trial: Trial) -> Callable[[], None]:
        """Takes the trial as committed, and returns the function that writes it."""
        count, file = self.head.earlier_count, self.head.earlier_file
        earlier, last = None, len(trial.epochs) - 1
        if count and trial.epochs[0] != self.trial.epochs[0]:  # all have been marked anew
            count, file = 0, None
        # The head keeps the newest epoch, so that a report has all that its reader lacks.
        elif last - count >= EPOCHS_PER_FILE and not trial.ended:
            earlier = EarlierEpochs(epochs=trial.epochs[count:last], earlier_file=file)
            count, file = last, f"epochs/{trial.number:05}/{last:05}-{self.name}.json"
        self.head, self.trial = (head := Head.of(trial, self.name, count, file)), trial
        return lambda: self._store.write_head(head, earlier)
