"""Where a user's `fit` stands between two epochs, and how to bring another call of it there."""

import json
import random
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from trainables.builders.python_state import Node, Restorer, Saver, Scope
from trainables.errors import NotResumableError
from trainables.layers import all_layers
from trainables.training import saved_weights, weights
from trainables.training.classifier import TRAINING_FILE
from trainables.training.engine import Engine

_DESCRIPTION, _ARRAYS, _CURRENT = "fit.json", "fit.npz", "current.npz"
_SET_BY_KERAS = (
    "built",
    "steps_per_execution",
    "stop_evaluating",
    "stop_predicting",
    "stop_training",
)


@dataclass
class Progress:
    """What is done. Earlier calls of `model.fit` are not trained again, but answered from this."""

    epochs: int = 0
    arguments: str = ""  # a fingerprint of those of the call that is under way
    objective_values: list[float] = field(default_factory=list)
    finished_calls: list[Node] = field(default_factory=list)  # the callbacks, as each call ended
    arrays: weights.Arrays = field(default_factory=list)  # that those refer to


@dataclass(frozen=True)
class ResumePoint:
    model_weights: weights.Arrays
    training_state: weights.Arrays
    description: dict[str, Any]  # empty in format 1
    arrays: weights.Arrays

    @classmethod
    def capture(
        cls, engine: Engine, scope: Scope, progress: Progress, objects: Any, keras_epoch: int = 0
    ) -> Self:
        """`objects` may hold state. So may the local variables of the user's running functions."""
        saver = Saver(scope, arrays := list(progress.arrays))
        description = {
            "progress": vars(progress) | {"arrays": len(progress.arrays)},
            "keras_epoch": keras_epoch,
            "objects": saver.node(objects),
            "locals": [{k: saver.node(v) for k, v in names.items()} for names in _locals(scope)],
            "generators": saver.node((random.getstate(), np.random.get_state())),
            "settings": _settings(engine.model),
        }
        state = map(weights.values_of, (engine.model.weights, engine.training_state))
        return cls(next(state), next(state), json.loads(json.dumps(description)), arrays)

    @property
    def progress(self) -> Progress:
        saved = self.description["progress"]
        return Progress(**saved | {"arrays": self.arrays[: saved["arrays"]]})

    def restore(self, engine: Engine, scope: Scope, objects: Any) -> None:
        weights.set_weights(engine.model, self.model_weights)
        weights.assign(engine.training_state, self.training_state)
        if not (saved := self.description):
            return
        if saved["settings"] != _settings(engine.model):
            raise NotResumableError("a callback changes a layer or the optimizer")
        restorer = Restorer(scope, self.arrays)
        restorer.in_place(saved["objects"], objects, "a callback")
        restorer.allows_changes = False  # what no callback can reach must have come out the same
        for nodes, live in zip(saved["locals"], _locals(scope), strict=True):
            for name, node in nodes.items():
                restorer.in_place(node, live.get(name), f"the variable {name}")
        restorer.allows_changes = True
        python, numpy = restorer.value(saved["generators"], None, "the random state")
        random.setstate(python)
        np.random.set_state(numpy)

    def save(self, directory: Path, scored: weights.Arrays) -> None:
        weights.write(self.training_state, directory / TRAINING_FILE)
        weights.write(self.arrays, directory / _ARRAYS)
        if not weights.are_equal(self.model_weights, scored):  # as after restore_best_weights
            weights.write(self.model_weights, directory / _CURRENT)
        (directory / _DESCRIPTION).write_text(json.dumps(self.description))

    @staticmethod
    def save_why_not(directory: Path, reason: str) -> None:
        (directory / _DESCRIPTION).write_text(json.dumps({"not_resumable": reason}))

    @classmethod
    def load(cls, directory: Path) -> Self:
        described = (directory / _DESCRIPTION).exists()
        description = json.loads((directory / _DESCRIPTION).read_bytes()) if described else {}
        if "not_resumable" in description:
            raise NotResumableError(description["not_resumable"])
        current = directory / _CURRENT
        return cls(
            weights.read(current) if current.exists() else saved_weights.read(directory),
            weights.read(directory / TRAINING_FILE),
            description,
            weights.read(directory / _ARRAYS) if described else [],
        )


def _locals(scope: Scope) -> Iterator[dict[str, Any]]:
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if scope.is_users(frame.f_code.co_filename):
            yield dict(frame.f_locals)


def _settings(model: keras.Model) -> str:
    """The plain attributes of the layers and the optimizer, which a traced step has built in."""

    def plain(part: Any) -> Sequence[Any]:
        attributes = vars(part) | {"trainable": getattr(part, "trainable", None)}
        return [
            (name, value)
            for name, value in sorted(attributes.items())
            if type(value) in (bool, int, float) and name[0] != "_" and name not in _SET_BY_KERAS
        ]

    optimizer = getattr(model, "optimizer", None)
    return repr([plain(part) for part in (*all_layers(model), optimizer) if part])
