"""Gives each training the user's builder as it was when their file was imported."""

import weakref
from collections.abc import Callable
from typing import Any

import keras
import keras_tuner

from trainables.builders.recipe import overrides_fit
from trainables.layers import all_layers
from trainables.training.engine import fresh_session


class ImportedBuilder:
    """The file is imported once, unless it keeps something that training changes.

    A backbone, an optimizer or a callback that is made outside `build` would carry one trial's
    training into the next. Importing again resets all of them, whatever holds them.
    """

    def __init__(self, load: Callable[[], keras_tuner.HyperModel], seed: int) -> None:
        self._load, self._seed = load, seed
        self._trained: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._hypermodel = self.fresh()
        self.overrides_fit = overrides_fit(self._hypermodel)
        self._keeps_state = self.overrides_fit
        self._is_unused = True

    def fresh(self) -> keras_tuner.HyperModel:
        # Seeded, so that weights made at import are the same on every worker.
        fresh_session("float32", self._seed)
        return self._load()

    def for_training(self) -> keras_tuner.HyperModel:
        if self._keeps_state and not self._is_unused:
            self._hypermodel = self.fresh()
        self._is_unused = False
        return self._hypermodel

    def claim(self, model: keras.Model) -> bool:
        """False if part of the model has served another training. Then build it again."""
        parts = [*all_layers(model), *model.variables, model.optimizer]
        is_new = not any(id(part) in self._trained for part in parts)
        self._trained.update({id(part): part for part in parts})
        self._keeps_state |= not is_new
        return is_new
