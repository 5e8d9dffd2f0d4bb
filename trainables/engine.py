"""A model with its compiled steps. Trials that differ only in dials take turns with one."""

import gc
import math
import os
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from trainables import augment, resident, views
from trainables.batches import EVALUATION_BATCH, Batches, Scaling
from trainables.data.splits import SearchData
from trainables.hardware import Hardware
from trainables.recipes import BuiltIn, Recipe, last_metrics
from trainables.shortcuts import take_shortcuts

_STEPS_PER_CALL = 32
_GPU_EVALUATION_BATCH = 1024
_MOST_IDLE, _MOST_IDLE_WEIGHTS = 8, 20_000_000
_ON_TENSORFLOW = keras.backend.backend() == "tensorflow"

# Each `clear_session` collects garbage, and would walk all that Keras's import has made.
gc.freeze()
# Otherwise TensorFlow has oneDNN plan each convolution's gradient anew, at every step.
os.environ.setdefault("TF_MKL_OPTIMIZE_PRIMITIVE_MEMUSE", "false")


def fresh_session(precision: str, seed: int) -> None:
    keras.backend.clear_session()
    keras.config.set_dtype_policy(precision)  # after clearing, which resets it
    keras.utils.set_random_seed(seed)


def _placed(hardware: Hardware) -> AbstractContextManager[object]:
    if not hardware.mirrors:
        return nullcontext()
    from trainables.tensorflow_only.devices import mirrored

    return mirrored(hardware.mirrors)


class Engine:
    def __init__(
        self, recipe: Recipe, data: SearchData, hardware: Hardware, seed: int, max_epochs: int
    ) -> None:
        fresh_session(hardware.precision, seed)
        self._data, self._hardware, self._values = data, hardware, recipe.values
        self._feeds: list[Callable[[Batches], Any]] = []
        self.is_resident = isinstance(recipe, BuiltIn) and hardware.on_one_gpu and _fits(data)
        with _placed(hardware):
            self.model, encoding = recipe.build(data.shape)
            scaling = Scaling.of(recipe.values["normalization"], data)
            self.encoding = replace(encoding, scaling=scaling)
            if recipe.is_chain(self.model) and not hardware.gpus:
                take_shortcuts(self.model)
            self.trainer = self.model
            if self.is_resident:
                plans, pixels = resident.inputs(data.train)
                self.trainer = keras.Model(plans, self.model(views.scaled(pixels, scaling)))
            if isinstance(recipe, BuiltIn):
                recipe.initialise(self.model, self.encoding, data)
                recipe.compile(self.trainer, data, max_epochs)
            # A checkpoint may load before a step.
            self.trainer.optimizer.build(self.trainer.trainable_variables)
        # Several steps for each call break mirrored batches, and `predict_on_batch` under JAX.
        several = _ON_TENSORFLOW and not hardware.mirrors
        self.trainer.steps_per_execution = _STEPS_PER_CALL if several else 1
        # On a CPU, XLA replaces oneDNN's convolutions with slower ones. It cannot span mirrors.
        self._jit = "auto" if hardware.on_one_gpu or not _ON_TENSORFLOW else False
        self.trainer.jit_compile = self._jit
        if several and not hardware.gpus:
            from trainables.tensorflow_only.fusing import fuse

            fuse(self.trainer)
        # Of the optimizer's slots, only what is not zero needs keeping.
        self._start = [
            (variable, value if value.any() else None)
            for variable in (self.model.weights + self.training_state)
            if isinstance(recipe, BuiltIn)
            for value in [keras.ops.convert_to_numpy(variable)]
        ]

    @property
    def training_state(self) -> list[keras.Variable]:
        """The optimizer's slots, and dropout's random state, which `save_weights` omits."""
        known = {id(weight) for weight in self.model.weights}
        seeds = [variable for variable in self.model.variables if id(variable) not in known]
        return [*seeds, *self.trainer.optimizer.variables]

    def rewind(self) -> None:
        """Back to the state after building, which the seed and the structure decide."""
        for variable, value in self._start:
            variable.assign(np.zeros(variable.shape, variable.dtype) if value is None else value)

    def fit(self, epoch: int, *parts: Batches) -> dict[str, float]:
        """Fit one epoch to the first part, and evaluate on the second if there is one."""
        fed: list[Any] = list(parts)
        if _ON_TENSORFLOW:
            from trainables.tensorflow_only.feed import Feed

            self._feeds = self._feeds or [Feed(part) for part in parts]
            fed = [feed(part) for feed, part in zip(self._feeds, parts, strict=True)]
        history = self.trainer.fit(
            fed[0],
            validation_data=fed[1] if fed[1:] else None,
            initial_epoch=epoch - 1,
            epochs=epoch,
            shuffle=False,
            verbose=0,
        )
        return last_metrics(history)

    def validation_outputs(self) -> NDArray[np.float32]:
        """As the export would give them, but before any softmax of ours."""
        split = self._data.validation
        most = _GPU_EVALUATION_BATCH if self.is_resident else EVALUATION_BATCH
        count = math.ceil(len(split) / most)
        batches = np.resize(np.arange(len(split)), (count, math.ceil(len(split) / count)))
        source = augment.unchanged(len(split)).__getitem__ if self.is_resident else split.take
        # Each mirror would answer for the whole batch, and Keras joins their answers.
        outputs = [self._predictor.predict_on_batch(source(rows))[: len(rows)] for rows in batches]
        return np.concatenate(outputs)[: len(split)]

    @cached_property
    def _predictor(self) -> keras.Model:
        with _placed(self._hardware):
            inputs = pixels = keras.Input(self._data.shape.image, dtype="uint8")
            if self.is_resident:
                inputs, pixels = resident.inputs(self._data.validation)
            x = views.scaled(pixels, self.encoding.scaling)
            model = keras.Model(inputs, views.averaged(self.model, x, self.encoding, self._values))
        model.jit_compile = self._jit
        return model


def _fits(data: SearchData) -> bool:
    images = len(data.train) + len(data.validation)
    return images * math.prod(data.shape.image) * data.folds <= resident.MOST_BYTES


_idle: deque[tuple[Hashable, Engine]] = deque(maxlen=_MOST_IDLE)


def borrow(key: Hashable) -> Engine | None:
    for item in list(_idle):
        if item[0] == key:
            _idle.remove(item)
            item[1].rewind()
            return item[1]
    while sum(engine.model.count_params() for _, engine in list(_idle)) > _MOST_IDLE_WEIGHTS:
        _idle.popleft()  # to make room for the one that is about to be built
    return None


def give_back(key: Hashable, engine: Engine) -> None:
    _idle.append((key, engine))
