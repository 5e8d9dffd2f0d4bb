"""What a study tunes. The rest of tunefleet asks a Task, and never which kind it is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from cluster.config.schema import Config
from cluster.config.space.builtin import errors_prefixed
from cluster.config.space.conditions import Space
from cluster.config.space.domains import Domain
from cluster.store.records import DataSummary, Findings, Run, Trial
from trainables import user_code
from trainables.data.images import DataShape
from trainables.models.model import BuiltInModel
from trainables.models.parameters import Parameters
from trainables.protocol import Trainable, TrialContext

if TYPE_CHECKING:
    from cluster.worker.context import WorkerContext
    from cluster.worker.tasks.choices import Choices


@dataclass(frozen=True)
class ExportRequest:
    trial: Trial
    epoch: int
    target: Path
    saved_model: bool = False
    scores_test_split: bool = False


@dataclass(frozen=True)
class ExportResult:
    summary: str = ""  # of the model's layers
    custom_objects: list[str] = field(default_factory=list)  # the names that loading it needs
    test_accuracy: float | None = None
    libraries: list[str] = field(default_factory=list)  # the packages that loading it needs


class Task(ABC):
    """Making one loads neither Keras nor the user's code. Only a child process does that."""

    key: ClassVar[str]  # the key of the config that names it
    is_keras_model: ClassVar[bool]  # then we choose its precision, score it and export a model
    declares_parameters: ClassVar[bool] = False  # as it runs, so the config is not its whole space
    checks_on_the_data: ClassVar[bool] = False  # so even `check` downloads a named data set
    checking: ClassVar[str | None] = None  # what `check` does, in words, if there is anything to do

    def __init__(self, config: Config) -> None:
        self.config = config
        self.name: str = getattr(config, self.key)
        self.built_in: BuiltInModel | None = None

    def parameters(self, declared: Mapping[str, Domain]) -> Parameters:
        """Those whose meaning tunefleet knows. `declared` are the ones that a builder asks for."""
        return Parameters()

    def space(self, declared: Mapping[str, Domain]) -> Space:
        """The one space that is validated, shown and sampled."""
        return Space({**declared, **self.config.space}, self.parameters(declared))

    def require_known_parameters(self, declared: Mapping[str, Domain]) -> None:  # noqa: B027
        """Refuse what only `declared` can show to be wrong with the config's space."""

    def user_files(self) -> tuple[Path, dict[str, bytes]]:
        """The folder of the user's code, and its files as they are now."""
        if not self.config.code:
            return Path(), {}
        file = Path(self.config.code[0])
        with errors_prefixed(self.key):
            return file.parent, user_code.collect(file)

    def load_code(self, root: Path, source: Mapping[str, bytes], shape: DataShape | None) -> Any:
        """Import the user's code, from the copy of their files under `root`."""
        return None

    def check(
        self, precision: str, earlier: Findings | None, summary: DataSummary | None
    ) -> Findings:
        """Try the user's code. `earlier` is what a study that is being continued has found."""
        return Findings(precision=precision)

    def known_findings(self, precision: str, summary: DataSummary | None) -> Findings | None:
        """What `check` would find, if that is known without a child process."""
        return Findings(precision=precision) if self.checking is None else None

    def choices(self, run: Run, trial: Trial) -> Choices | None:
        """What answers the trial's `hp` calls, if it makes any."""
        return None

    @abstractmethod
    def trainable(
        self, context: WorkerContext, trial: Trial, choices: Choices | None, training: TrialContext
    ) -> Trainable:
        """For one repeat and fold of a trial."""

    @abstractmethod
    def export(
        self, context: WorkerContext, request: ExportRequest, checkpoint: Path
    ) -> ExportResult: ...
