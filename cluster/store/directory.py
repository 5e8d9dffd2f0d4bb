"""Reads and writes a study's records."""

import json
import secrets
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from pydantic import ValidationError
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from cluster.errors import StudyError
from cluster.store.files import Files
from cluster.store.records import Heartbeat, Record, Run, Trial, Winner, run_of
from trainables.errors import InputError

FORMAT = 2  # format 1 is the same, less some fields whose defaults describe it
_REREADS = 19
_ATTEMPT_NAME_LENGTH = 20  # as in 000001-000002-a1b2c3


class SupersededError(StudyError):
    """A later attempt has taken the trial over."""


class Store:
    def __init__(self, location: str, on_outage: Callable[[str], None] | None = None) -> None:
        self.files = Files(location, on_outage)

    def exists(self) -> bool:
        return self._format() is not None

    def create(self) -> None:
        """Write study.json. An older study gets this format, so an older tunefleet refuses it."""
        if self._format() != FORMAT:
            self.files.write("study.json", json.dumps({"format": FORMAT}).encode())

    def _format(self) -> int | None:
        marker = self.files.read("study.json")
        if marker is None:
            return None
        if not marker:  # a signal cut its upload short, and the next run writes it again
            return 1
        try:
            found = json.loads(marker)["format"]
        except ValueError, KeyError, TypeError:
            raise InputError(f"{self.files.location}: its study.json is not tunefleet's") from None
        if found not in range(1, FORMAT + 1):
            raise InputError(
                f"{self.files.location} has format {found}, and this tunefleet reads formats up "
                f"to {FORMAT}; upgrade tunefleet"
            )
        return int(found)

    def last_run_number(self) -> int:
        names = (name.removesuffix(".json") for name in self._records("runs"))
        return max((int(name) for name in names if name.isdecimal()), default=0)

    def last_run(self) -> Run | None:
        number = self.last_run_number() if self.exists() else 0
        return self.run(number) if number else None

    def require_run(self) -> Run:
        if run := self.last_run():
            return run
        raise InputError(f"{self.files.location} is not a study; give <storage>/<name>")

    def run(self, number: int) -> Run:
        if run := self._read(f"runs/{number:04}.json", Run):
            return run
        raise StudyError(f"{self.files.location} cannot be seen here; is the storage shared?")

    def add_run(self, run: Run, source: Mapping[str, bytes]) -> None:
        for name, content in source.items():
            self.files.write(f"source/{run.source[name]}/{name}", content)
        self._write(f"runs/{run.number:04}.json", run)

    def source(self, run: Run) -> dict[str, bytes]:
        found = {name: self.files.read(f"source/{sha}/{name}") for name, sha in run.source.items()}
        return {name: content for name, content in found.items() if content is not None}

    def heartbeat(self, run: int) -> Heartbeat | None:
        return self._read(f"runs/{run:04}.pulse.json", Heartbeat)

    def set_heartbeat(self, run: int, heartbeat: Heartbeat) -> None:
        self._write(f"runs/{run:04}.pulse.json", heartbeat)

    @staticmethod
    def winner_name(trial: Trial, epoch: int) -> str:
        return f"winners/{trial.number:05}-{epoch:04}-{trial.epochs[epoch - 1].attempt}"

    def winner(self, trial: Trial, epoch: int) -> Winner | None:
        return self._read(f"{self.winner_name(trial, epoch)}.json", Winner)

    def add_winner(self, trial: Trial, winner: Winner, arrays: bytes) -> None:
        name = self.winner_name(trial, winner.epoch)
        self.files.write(f"{name}.npz", arrays)
        self._write(f"{name}.json", winner)

    def trials(self, since: int) -> dict[int, Trial]:
        """Each trial's latest state, by number, unless it dates from before the run `since`."""
        latest: dict[int, str] = {}
        for number, attempt in _attempts(self._records("trials")):
            if run_of(attempt) >= since:
                latest[number] = max(attempt, latest.get(number, ""))
        wanted = sorted(latest.items())
        if self.files.local:
            found = [self.read_attempt(*item) for item in wanted]
        else:
            with ThreadPoolExecutor(32) as pool:
                found = list(pool.map(lambda item: self.read_attempt(*item), wanted))
        return {trial.number: trial for trial in found}

    def trial(self, number: int, since: int) -> Trial | None:
        attempt = self.latest_attempt(number)
        return self.read_attempt(number, attempt) if attempt and run_of(attempt) >= since else None

    def latest_attempt(self, number: int) -> str | None:
        names = (f"{number}/{name}" for name in self._records(f"trials/{number:05}"))
        return max((attempt for _, attempt in _attempts(names)), default=None)

    def read_attempt(self, number: int, attempt: str) -> Trial:
        name = f"trials/{number:05}/{attempt}.json"
        if trial := self._read(name, Trial):
            return trial
        raise StudyError(f"{name} has vanished from {self.files.location}")

    def write_attempt(self, attempt: str, trial: Trial) -> None:
        self._write(f"trials/{trial.number:05}/{attempt}.json", trial)

    def add_trial(self, run: int, trial: Trial) -> None:
        self.write_attempt(_attempt_name(run, 0), trial)

    def _records(self, folder: str) -> list[str]:
        """A signal could leave the first release's upload empty. Such a record counts as none."""
        return [name for name, size in self.files.sizes(folder).items() if size]

    def _read[R: Record](self, name: str, kind: type[R]) -> R | None:
        def read_once() -> R | None:
            content = self.files.read(name)
            return kind.model_validate_json(content) if content else None

        # The first try skips tenacity, whose bookkeeping shows when thousands of trials are read.
        with suppress(ValidationError):
            return read_once()
        # pyarrow asks an object store for a size and then for that many bytes, so a record that
        # grows in between arrives cut short.
        retrying = Retrying(
            retry=retry_if_exception_type(ValidationError),
            stop=stop_after_attempt(_REREADS),
            reraise=True,
        )
        try:
            return retrying(read_once)
        except ValidationError:
            raise StudyError(
                f"{name} in {self.files.location} is damaged; restore it from a backup, or delete "
                "it to go on without what it held"
            ) from None

    def _write(self, name: str, record: Record) -> None:
        self.files.write(name, record.model_dump_json().encode())


class Attempt:
    """The right to change one trial, until a later attempt begins.

    It copies the trial into a file of its own, and readers take the latest attempt's file. So a
    writer that was given up for dead changes nothing that anyone reads.
    """

    def __init__(self, store: Store, run: int, number: int) -> None:
        self._store = store
        previous = store.latest_attempt(number)
        if previous is None:
            raise StudyError(f"trial {number} is missing from {store.files.location}")
        if run_of(previous) > run:
            raise SupersededError("a later run has taken the study over")
        self.name = _attempt_name(run, int(previous.split("-")[1]) + 1)
        self.trial = store.read_attempt(number, previous)
        self._previous = previous

    def begin(self, change: Callable[[Trial], Trial]) -> None:
        """The first commit, which shuts the previous writer out."""
        before = self.trial
        self.commit(change(before))
        # Since we read, that writer may have committed an epoch and deleted the older checkpoint.
        latest = self._store.read_attempt(before.number, self._previous)
        if latest != before:
            self.commit(change(latest))

    def commit(self, trial: Trial) -> None:
        self._store.write_attempt(self.name, trial)
        if self._store.latest_attempt(trial.number) != self.name:
            raise SupersededError(f"another process has taken trial {trial.number} over")
        self.trial = trial


def _attempt_name(run: int, count: int) -> str:
    """Names sort by run, then by count. The random part keeps racing writers apart."""
    return f"{run:06}-{count:06}-{secrets.token_hex(3)}"


def _attempts(names: Iterable[str]) -> Iterable[tuple[int, str]]:
    """The trial number and attempt name of each `<trial>/<attempt>.json`. Others are skipped."""
    for name in names:
        folder, _, file = name.partition("/")
        attempt, extension = file[:_ATTEMPT_NAME_LENGTH], file[_ATTEMPT_NAME_LENGTH:]
        if folder.isdecimal() and attempt[:1].isdecimal() and extension == ".json":
            yield int(folder), attempt
