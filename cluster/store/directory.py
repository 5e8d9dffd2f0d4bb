"""Reads and writes a study's records."""

import json
import threading
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from pydantic import ValidationError
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from cluster.errors import StudyError
from cluster.store.files import Files
from cluster.store.heads import ATTEMPT_NAME_LENGTH, EarlierEpochs, Head, attempt_name
from cluster.store.records import Heartbeat, Record, Run, Trial, Winner, run_of
from trainables.errors import InputError

FORMAT = 3  # the earlier ones are the same, less some files and some fields
_REREADS = 19
_READERS = 64
_TRIALS_PER_INDEX = 100


class _Indexed(Record):
    """A copy of some trials that can never change again, so that readers can skip their files."""

    trials: list[Trial]


class Store:
    def __init__(self, location: str, on_outage: Callable[[str], None] | None = None) -> None:
        self.files = Files(location, on_outage)
        self.uploaded_weights: set[str] = set()
        self._indexed: set[int] = set()
        self._to_index: list[Trial] = []
        self._indexing = threading.Lock()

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
        names = [f"index/{name}" for name in self._records("index") if name.endswith(".json")]
        parts = self._each(self._read_index, [n for n in names if run_of(n[6:]) >= since])
        found = {trial.number: trial for part in parts for trial in part}
        self._indexed |= found.keys()
        heads = self._each(lambda item: self.read_head(*item), self._unindexed(since, found))
        found |= {trial.number: trial for trial in self._each(self.whole, heads)}
        return dict(sorted(found.items()))

    def _unindexed(self, since: int, indexed: Container[int]) -> list[tuple[int, str]]:
        """The other trials' latest attempts. A listing of every file would take long."""
        folders = self.files.folders("trials") if indexed else []
        others = [int(name) for name in folders if name.isdecimal() and int(name) not in indexed]
        if indexed and len(others) < 2 * _TRIALS_PER_INDEX:
            latest = dict(zip(others, self._each(self.latest_attempt, others), strict=True))
        else:
            latest = dict(sorted(_attempts(self._records("trials"))))
        return [
            (number, attempt)
            for number, attempt in latest.items()
            if attempt and run_of(attempt) >= since and number not in indexed
        ]

    def _read_index(self, name: str) -> list[Trial]:
        with suppress(ValidationError):  # it is only a copy
            return _Indexed.model_validate_json(self.files.read(name) or b"").trials
        return []

    def index(self, run: int, trial: Trial) -> None:
        """Note a trial whose record is stored. A failed one may be retried, so it is left out."""
        with self._indexing:
            if not trial.ended or trial.status == "failed" or trial.number in self._indexed:
                return
            self._indexed.add(trial.number)
            self._to_index.append(trial)
            if len(self._to_index) < _TRIALS_PER_INDEX:
                return
            part, self._to_index = _Indexed(trials=self._to_index), []
        self._write(f"index/{run:06}-{trial.number:06}.json", part)

    def trial(self, number: int, since: int) -> Trial | None:
        head = self.head(number)
        return self.whole(head) if head and run_of(head.attempt) >= since else None

    def latest_attempt(self, number: int) -> str | None:
        names = (f"{number}/{name}" for name in self._records(f"trials/{number:05}"))
        return max((attempt for _, attempt in _attempts(names)), default=None)

    def head(self, number: int) -> Head | None:
        attempt = self.latest_attempt(number)
        return self.read_head(number, attempt) if attempt else None

    def read_head(self, number: int, attempt: str) -> Head:
        head = self._require(f"trials/{number:05}/{attempt}.json", Head)
        return head if head.attempt == attempt else head.model_copy(update={"attempt": attempt})

    def whole(self, head: Head) -> Trial:
        parts, name = [], head.earlier_file
        while name:
            part = self._require(name, EarlierEpochs)
            parts.append(part.epochs)
            name = part.earlier_file
        return head.whole([epoch for epochs in reversed(parts) for epoch in epochs])

    def write_head(self, head: Head, earlier: EarlierEpochs | None = None) -> None:
        """`earlier` is for its `earlier_file`, if that is new."""
        if earlier and head.earlier_file:
            self._write(head.earlier_file, earlier)
        self._write(f"trials/{head.number:05}/{head.attempt}.json", head)

    def add_trial(self, run: int, trial: Trial) -> None:
        self.write_head(Head.of(trial, attempt_name(run, 0)))

    def _each[A, B](self, read: Callable[[A], B], items: Sequence[A]) -> list[B]:
        if self.files.local:
            return list(map(read, items))
        pool = ThreadPoolExecutor(_READERS)
        try:
            return list(pool.map(read, items))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C must not wait out an outage

    def _require[R: Record](self, name: str, kind: type[R]) -> R:
        if record := self._read(name, kind):
            return record
        raise StudyError(f"{name} has vanished from {self.files.location}")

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


def _attempts(names: Iterable[str]) -> Iterable[tuple[int, str]]:
    """The trial number and attempt name of each `<trial>/<attempt>.json`. Others are skipped."""
    for name in names:
        folder, _, file = name.partition("/")
        attempt, extension = file[:ATTEMPT_NAME_LENGTH], file[ATTEMPT_NAME_LENGTH:]
        if folder.isdecimal() and attempt[:1].isdecimal() and extension == ".json":
            yield int(folder), attempt
