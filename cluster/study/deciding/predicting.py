"""Finds the files that `predict` is given, and has an exported model classify them."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cluster import processes
from cluster.study.deciding.destinations import Location
from cluster.study.observer import Observer
from cluster.study.planning import machine
from cluster.worker.predicting import PROGRESS
from trainables.data.formats.folders import IMAGE_SUFFIXES
from trainables.data.listing import survey
from trainables.errors import InputError
from trainables.hardware import kernel_choices, thread_limits

_PREDICTOR = "cluster.worker.predicting:predict"
_OPTIONAL: dict[str, Any] = {"resize": None, "bit_depth": None, "custom_objects": []}


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str | None  # None if the file could not be read
    probability: float | None


def predict(
    model: Location,
    paths: Location | Iterable[Location],
    *,
    code: Location | None = None,
    observer: Observer | None = None,
) -> list[Prediction]:
    """The likeliest class of each image file, and of each image at any depth in a folder."""
    observer, file = observer or Observer(), Path(model).expanduser().absolute()
    about = _description(file)
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    files = [name for path in given for name in _images_at(os.fspath(path))]
    if not files:
        return []

    def follow(line: str) -> None:
        if line.startswith(PROGRESS):
            observer.working("predicting", int(line.split()[1]), len(files))

    observer.working("predicting", 0, len(files))
    source = Path(code).expanduser().absolute() if code else None
    absolute = [str(Path(name).expanduser().absolute()) for name in files]
    env = thread_limits(machine.cores()) | kernel_choices()
    found = processes.call(_PREDICTOR, file, about, absolute, source, env=env, log=follow)
    predictions = []
    for name, answer in zip(files, found, strict=True):
        if isinstance(answer, str):
            observer.warn(f"{name}: {answer}")
            predictions.append(Prediction(name, None, None))
        else:
            predictions.append(Prediction(name, about["class_names"][answer[0]], answer[1]))
    return predictions


def _description(model: Path) -> dict[str, Any]:
    if model.suffix != ".keras" or not model.is_file():
        raise InputError(f"{model} is not a .keras file; `tunefleet export` writes one")
    beside = model.with_suffix(".json")
    try:
        about: dict[str, Any] = _OPTIONAL | json.loads(beside.read_bytes())
        if about["class_names"] and len(about["input_shape"]) == 3:
            return about
    except OSError, ValueError, KeyError, TypeError:
        pass
    raise InputError(
        f"{beside} is missing or damaged. The export wrote it beside the model, and it has the "
        "class names and the image size"
    )


def _images_at(path: str) -> Iterator[str]:
    if "://" in path or not (local := Path(path).expanduser()).exists():
        raise InputError(f"{path}: there is no such file or folder on this machine")
    if not local.is_dir():
        yield path
        return
    names = [n for n in survey(str(local.absolute())).names if n.lower().endswith(IMAGE_SUFFIXES)]
    if not names:
        raise InputError(f"{path} holds no images")
    yield from (str(Path(path, name)) for name in names)
