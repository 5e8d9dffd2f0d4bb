"""The config's keys, their types and their defaults."""

import os
import re
import unicodedata
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, PrivateAttr, model_validator

from cluster.config.space.domains import Domain, Section
from trainables.errors import suggestion
from trainables.locations import below
from trainables.models.shared_parameters import METRICS
from trainables.models.table import APPLICATIONS, MODELS

MOST_TRIALS = 1_000_000
MOST_REPEATS = 100
DEFAULT_TRIALS = 32
AUTO = "auto"  # the objective that is settled by the data's class counts
# The keys of the tables in cluster/search, which this layer cannot import.
SAMPLER_NAMES = ("random", "grid", "sobol", "bayesian", "forest")
SCHEDULER_NAMES = ("none", "asha", "asha_promotion", "hyperband", "forecast")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = r"\s*(\d+(?:\.\d+)?)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?)"


def _spelling(value: Any) -> Any:
    return value.strip().lower().replace("-", "_") if isinstance(value, str) else value


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not re.fullmatch(f"({_SPAN})+", text := value.strip().lower()):
        raise ValueError(f"{value} is not a duration; write it as 90s, 30m or 1h30m")
    return sum(
        float(count) * _SECONDS[unit[0]] for count, unit in re.findall(f"{_SPAN}(?![a-z])", text)
    )


def _folder_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name)
    if not re.fullmatch(r"\w([\w .+=-]{0,98}\w)?", name):
        raise ValueError(
            f"{name!r} cannot name the study's folder; use up to 100 letters, digits, spaces "
            "and . _ + = -, with a letter or digit at each end"
        )
    return name


def _gpu_share(gpus: float) -> float:
    if (gpus > 1 and gpus != int(gpus)) or 0 < gpus < 0.01:
        raise ValueError(f"got {gpus:g}; give 0, a fraction from 0.01, or a whole number")
    return gpus


def _sides(size: Any) -> Any:
    sides = list(map(_whole, size if isinstance(size, list) else [size, size]))
    if len(sides) != 2 or not all(type(side) is int and 1 <= side <= 4096 for side in sides):
        raise ValueError(f"got {size!r}; give one side or [height, width], from 1 to 4096 pixels")
    return sides


def _name_or_class(value: Any, names: tuple[str, ...]) -> Any:
    if isinstance(value, str) and split_reference(value):
        return value
    name = _spelling(value)
    if name not in names:
        hint = suggestion(str(name), [*names, "file.py:Class"])
        raise ValueError(f"{value} is not known; {hint}")
    return name


def _sampler(value: Any) -> Any:
    return _name_or_class(value, SAMPLER_NAMES)


def _scheduler(value: Any) -> Any:
    return _name_or_class("none" if value is None else value, SCHEDULER_NAMES)


def _column(value: Any) -> Any:
    if value is None or value is False or (isinstance(value, str) and value):
        return value
    raise ValueError(f"got {value!r}; give a column's name, or false for none")


def _auto(value: Any) -> Any:
    return None if _spelling(value) == "auto" else value


_Word = BeforeValidator(_spelling)
_Count = Annotated[int, BeforeValidator(_whole), Field(ge=1)]
_Duration = Annotated[float, BeforeValidator(_seconds), Field(gt=0, le=1e9)]
_Text = Annotated[str, Field(min_length=1)]
_Dataset = Literal["cifar10", "cifar100", "mnist", "fashion_mnist", "digits"]


class Columns(Section):
    """None takes an obvious name, and false takes no column."""

    image: _Text | None = None
    label: _Text | None = None
    group: Annotated[_Text | Literal[False] | None, BeforeValidator(_column)] = None
    split: Annotated[_Text | Literal[False] | None, BeforeValidator(_column)] = None


class Data(Section):
    dataset: Annotated[_Dataset, _Word] | None = None
    path: _Text | None = None
    images: _Text | None = None
    columns: Columns = Columns()
    validation: Annotated[float, Field(gt=0, lt=1)] = 0.1
    test: Annotated[float, Field(gt=0, lt=1)] | None = None
    folds: Annotated[_Count, Field(ge=2, le=MOST_REPEATS)] | None = None
    limit: _Count | None = None
    image_size: Annotated[list[int], BeforeValidator(_sides)] | None = None
    resize: Annotated[Literal["stretch", "crop", "pad"], _Word] = "stretch"
    epochs_per_pass: Annotated[_Count, Field(le=1000)] = 1

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.dataset or self.path):
            raise ValueError("give dataset (such as cifar10) or path")
        if self.resize != "stretch" and not self.image_size:
            raise ValueError(f"resize: {self.resize} needs image_size, such as 64")
        if not self.path and (self.images or self.columns != Columns()):
            raise ValueError("columns and images describe your own table; give its path")
        if self.test and not self.folds and self.test + self.validation >= 1:
            raise ValueError("validation and test together leave no images to train on")
        return self

    @property
    def size(self) -> tuple[int, int] | None:
        return (self.image_size[0], self.image_size[1]) if self.image_size else None


class Objective(Section):
    metric: _Text = "val_accuracy"
    mode: Annotated[Literal["max", "min"], _Word]

    @model_validator(mode="before")
    @classmethod
    def _infer_mode(cls, entry: Any) -> Any:
        entry = {"metric": entry} if isinstance(entry, str) else entry
        if not isinstance(entry, dict) or "mode" in entry or set(entry) - {"metric"}:
            return entry
        metric = str(entry.get("metric", "val_accuracy"))
        last = re.split("[_/ ]", metric.lower())[-1]
        if last in ("loss", "error", "crossentropy"):
            return entry | {"mode": "min"}
        if last in ("accuracy", "acc", "auc", "precision", "recall", "f1") or metric == AUTO:
            return entry | {"mode": "max"}
        raise ValueError(
            f"is a higher {metric} better? Add mode: max or mode: min. "
            f"The built-in models report {', '.join(METRICS)}"
        )

    def gain(self, value: float) -> float:
        """The value, signed so that higher is better."""
        return value if self.mode == "max" else -value


class Search(Section):
    sampler: Annotated[str, BeforeValidator(_sampler)] = "forest"
    scheduler: Annotated[str, BeforeValidator(_scheduler)] = "forecast"
    trials: Annotated[_Count, Field(le=MOST_TRIALS)] | None = None
    max_epochs: Annotated[_Count, Field(le=10_000)] = 9
    min_epochs: _Count = 1
    reduction: Annotated[_Count, Field(ge=2)] = 2
    repeats: Annotated[_Count, Field(le=MOST_REPEATS)] = 1
    time_limit: _Duration | None = None
    epoch_timeout: _Duration | None = None
    worker_timeout: _Duration = 30.0
    keep_checkpoints: _Count = 10
    initial: list[dict[str, JsonValue]] = []
    warm_start: _Text | None = None

    @model_validator(mode="before")
    @classmethod
    def _default_reduction(cls, entry: Any) -> Any:
        """Promotion was published with 4, and ASHA and Hyperband are best known with 3."""
        named = _spelling(entry.get("scheduler")) if isinstance(entry, dict) else None
        if named not in ("asha", "asha_promotion", "hyperband"):
            return entry
        return {"reduction": 4 if named == "asha_promotion" else 3} | entry

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_epochs > self.max_epochs:
            raise ValueError(
                f"min_epochs ({self.min_epochs}) is above max_epochs ({self.max_epochs})"
            )
        return self

    @property
    def has_user_classes(self) -> bool:
        return bool(split_reference(self.sampler) or split_reference(self.scheduler))


class Resources(Section):
    """None stands for auto."""

    workers: Annotated[Annotated[_Count, Field(le=10_000)] | None, BeforeValidator(_auto)] = None
    cpus: _Count = 1
    gpus: Annotated[
        Annotated[float, Field(ge=0), AfterValidator(_gpu_share)] | None, BeforeValidator(_auto)
    ] = None


class Config(Section):
    name: Annotated[str, AfterValidator(_folder_name)]
    storage: _Text = "runs"
    backend: Annotated[Literal["ray", "keras_tuner"], _Word] = "ray"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    precision: Annotated[Literal["auto", "float32", "mixed_bfloat16", "mixed_float16"], _Word] = (
        "auto"
    )
    fast_path: bool = True
    data: Data | None = None
    model: _Text | None = None
    trainable: _Text | None = None
    objective: Objective = Objective(mode="max")
    space: dict[str, Domain] = {}
    search: Search = Search()
    resources: Resources = Resources()
    _folder: Path = PrivateAttr(Path())

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.model is None) == (self.trainable is None):
            raise ValueError("give one of model (such as fast_cnn) and trainable (file.py:Class)")
        if self.model and not self.code and self.model not in [*MODELS, *APPLICATIONS]:
            hint = suggestion(self.model, [*MODELS, *APPLICATIONS, "file.py:build_model"])
            raise ValueError(f"model: {self.model} is not known; {hint}")
        if self.trainable and not self.code:
            raise ValueError("trainable: name a file and a class in it, as in file.py:Class")
        if self.model and self.data is None:
            raise ValueError("data: a model needs images; add data: {dataset: cifar10} or a path")
        if self.trainable and self.precision != "auto":
            raise ValueError("precision: a trainable sets its own; remove the key")
        if self.trainable and not self.fast_path:
            raise ValueError("fast_path: it never touches a trainable; remove the key")
        if self.trainable and self.data and self.data.epochs_per_pass > 1:
            raise ValueError("data.epochs_per_pass: a trainable sets its own; remove the key")
        if self.trainings > MOST_REPEATS:
            raise ValueError(f"search.repeats x data.folds is over the limit of {MOST_REPEATS}")
        return self

    def in_folder(self, folder: Path) -> Self:
        """For a config that was read from a file there."""
        self._folder = folder
        return self

    def local_path(self, name: str) -> Path | None:
        """What a value in `space` names, beside the config's file or in the working directory."""
        paths = (base / os.path.expanduser(name) for base in (self._folder, Path.cwd()))  # noqa: PTH111
        return next((path for path in paths if os.path.exists(path)), None)  # noqa: PTH110

    @property
    def trainings(self) -> int:
        """How many times each trial is trained: once for each repeat and fold."""
        return self.search.repeats * ((self.data and self.data.folds) or 1)

    @property
    def code(self) -> tuple[str, str] | None:
        """The user's file and the name in it, if the study uses one."""
        return split_reference(self.model or self.trainable or "")

    @property
    def data_path(self) -> str | None:
        return self.data.path if self.data else None

    @property
    def resize(self) -> str | None:
        """How images are brought to one size, if they are."""
        return self.data.resize if self.data and self.data.image_size else None

    @property
    def location(self) -> str:
        return below(self.storage, self.name)


def split_reference(reference: str) -> tuple[str, str] | None:
    file, _, name = reference.rpartition(":")
    return (file.strip(), name.strip()) if file.strip().endswith(".py") and name.strip() else None


def without_folder(reference: str) -> str:
    """`file.py:Class` for `/any/folder/file.py:Class`. A built-in name stays as it is."""
    code = split_reference(reference)
    return f"{Path(code[0]).name}:{code[1]}" if code else reference
