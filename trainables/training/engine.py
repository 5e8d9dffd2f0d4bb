"""A model with its compiled steps. Trials that differ only in runtime parameters share one."""

import gc
import math
import os
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from trainables.data.images import Integers
from trainables.data.splits import SearchData
from trainables.fast_path.modes import scope_mode
from trainables.fast_path.optimizer_internals import unwrapped
from trainables.fast_path.prefix import NothingToShareError, has_frozen_kernels
from trainables.fast_path.shortcuts import take_shortcuts
from trainables.hardware import Hardware
from trainables.training import augment, resident, views, weights
from trainables.training.batches import EVALUATION_BATCH, Batches, Scaling, Source
from trainables.training.features import Features
from trainables.training.recipes import Recipe, last_metrics
from trainables.training.saved_weights import WeightsWriter

_STEPS_PER_CALL = 32
_GPU_EVALUATION_BATCH = 1024
_MOST_IDLE, _MOST_IDLE_WEIGHTS = 8, 20_000_000
ON_TENSORFLOW = keras.backend.backend() == "tensorflow"

# Each `clear_session` collects garbage, and would walk all that Keras's import has made.
gc.freeze()
# Otherwise TensorFlow has oneDNN plan each convolution's gradient anew, at every step.
os.environ.setdefault("TF_MKL_OPTIMIZE_PRIMITIVE_MEMUSE", "false")


def fresh_session(precision: str, seed: int) -> None:
    keras.backend.clear_session()
    seed_session(precision, seed)  # after clearing, which resets the precision


def seed_session(precision: str, seed: int) -> None:
    keras.config.set_dtype_policy(precision)
    keras.utils.set_random_seed(seed)


def _placed(hardware: Hardware) -> AbstractContextManager[object]:
    if not hardware.mirrored_devices:
        return nullcontext()
    from trainables.training.devices import mirrored

    return mirrored(hardware.mirrored_devices)


class _KeepScoredWeights(keras.callbacks.Callback):
    """Under `use_ema`, Keras swaps the average in whenever `fit` ends. Ours ends every epoch."""

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._scored = weights.values_of(self.model.trainable_weights)

    def on_train_end(self, logs: Any = None) -> None:
        weights.assign(self.model.trainable_weights, self._scored)


class Engine:
    """Build it in a session that has just been seeded."""

    def __init__(
        self, recipe: Recipe, data: SearchData, hardware: Hardware, max_epochs: int
    ) -> None:
        self._data, self._hardware, self._recipe = data, hardware, recipe
        self._feeds: list[Callable[[Batches], Any]] = []
        self._predictor: keras.Model | None = None
        self._fast = hardware.fast_path
        self.features: Features | None = None
        self.not_shared = ""  # why the model's frozen layers run in every epoch, if they do
        with _placed(hardware):
            self.model, encoding = recipe.build(data.shape)
            scaling = Scaling.of(recipe.values["normalization"], data)
            self.encoding = replace(encoding, scaling=scaling)
            recipe.initialise(self.model, self.encoding, data)
            self.weights_writer = WeightsWriter(self.model)
            if self._fast and has_frozen_kernels(self.model):
                self._share_frozen_layers()
            if recipe.scopes_mode and not self.features:
                scope_mode(self.model)
            if self._fast and recipe.is_chain(self.model) and not hardware.gpus:
                take_shortcuts(self.model)
            self.trainer = self.model
            self.is_resident = self._may_be_resident() and _fits(data)
            if self.is_resident:
                plans, pixels = resident.inputs(data.train)
                self.trainer = keras.Model(plans, self.model(views.scaled(pixels, scaling)))
            recipe.compile(self.trainer, data, max_epochs)
        if not recipe.overrides_fit:  # which may yet change the model, or compile it
            self.prepare()
            self.trainer.steps_per_execution = self.steps_per_execution()
        self._start: list[tuple[keras.Variable, Any]] = []  # for `rewind`
        for variable in self._changing_variables() if recipe.structure else ():
            value = keras.ops.convert_to_numpy(variable)
            self._start.append((variable, value if value.any() else None))  # most slots are zeros

    def _share_frozen_layers(self) -> None:
        if self._recipe.overrides_fit:
            self.not_shared = "the HyperModel has a fit of its own"
        elif self._hardware.mirrored_devices or self.model.run_eagerly:
            self.not_shared = "the model is mirrored, or runs eagerly"
        else:
            try:
                recipe, hardware = self._recipe, self._hardware
                self.features = Features(self.model, self.encoding, recipe, self._data, hardware)
            except NothingToShareError as reason:
                self.not_shared = str(reason)

    def _may_be_resident(self) -> bool:
        is_ours = self._recipe.is_compiled_by_us and self._fast and self._hardware.on_one_gpu
        return is_ours and not (self.features or augment.needs_the_cpu(self._recipe.values))

    @property
    def source(self) -> Source | None:
        """Of what the trainer is fed, unless that is the images."""
        if self.features:
            return self.features.of
        return resident.plans_of if self.is_resident else None

    def _changing_variables(self) -> list[keras.Variable]:
        steps = self.features.prefix.steps if self.features else []
        frozen = {id(weight) for step in steps for weight in step.weights}
        return [w for w in self.model.weights if id(w) not in frozen] + self.training_state

    def scope(self) -> AbstractContextManager[object]:
        """Variables made in this block are placed as the model's are."""
        return (
            self.model.distribute_strategy.scope()
            if self._hardware.mirrored_devices
            else nullcontext()
        )

    def prepare(self) -> None:
        """Call this after each `compile`. Whether XLA is used is left as that has settled it."""
        optimizer = getattr(self.trainer, "optimizer", None)
        if optimizer and not optimizer.built:  # a checkpoint may load before a step
            with self.scope():
                optimizer.build(self.trainer.trainable_variables)
        if self._hardware.mirrored_devices:
            from trainables.training.devices import share_overflows

            share_overflows(optimizer)
        if self._is_tunable and not (self._hardware.gpus or self.trainer.jit_compile):
            from trainables.fast_path.fusing import fuse

            fuse(self.trainer)

    def steps_per_execution(self) -> int:
        own: int = self.trainer.steps_per_execution
        return _STEPS_PER_CALL if self._is_tunable and own == 1 else own

    @property
    def _is_tunable(self) -> bool:
        # Several steps for each call break mirrored batches, and `predict_on_batch` under JAX.
        is_plain = not (self._hardware.mirrored_devices or self.trainer.run_eagerly)
        return self._fast and ON_TENSORFLOW and is_plain

    @property
    def training_state(self) -> list[keras.Variable]:
        optimizer = getattr(self.trainer, "optimizer", None)
        return [*weights.seed_states(self.model), *getattr(optimizer, "variables", [])]

    def rewind(self) -> None:
        """Back to the state after building, which the seed and the structure decide."""
        for variable, value in self._start:
            variable.assign(np.zeros(variable.shape, variable.dtype) if value is None else value)

    def fit(self, epoch: int, *parts: Batches) -> dict[str, float]:
        """Fit one epoch to the first part, and evaluate on the second if there is one."""
        fed: list[Any] = list(parts)
        if ON_TENSORFLOW:
            from trainables.fast_path.feed import Feed

            self._feeds = self._feeds or [Feed(part) for part in parts]
            fed = [feed(part) for feed, part in zip(self._feeds, parts, strict=True)]
        history = self.trainer.fit(
            fed[0],
            validation_data=fed[1] if fed[1:] else None,
            initial_epoch=epoch - 1,
            epochs=epoch,
            shuffle=False,
            verbose=0,
            callbacks=[_KeepScoredWeights()] if uses_ema(self.trainer) else [],
        )
        return last_metrics(history)

    def validation_outputs(self) -> Any:
        """Of each head, as the export would give them, but before any softmax of ours."""
        split = self._data.validation
        most = _GPU_EVALUATION_BATCH if self.is_resident else EVALUATION_BATCH
        count = math.ceil(len(split) / most)
        size = math.ceil(len(split) / count)
        predict = self._validating()
        # A layer that is random at inference too must not draw from training's sequence here.
        seeds = weights.values_of(seed_states := weights.seed_states(self.model))
        outputs = [predict(rows) for rows in np.resize(np.arange(len(split)), (count, size))]
        weights.assign(seed_states, seeds)

        def joined(*batches: NDArray[Any]) -> NDArray[np.float32]:
            # Each mirror would answer for the whole batch, and Keras joins their answers.
            rows = np.concatenate([batch[:size] for batch in batches])
            return rows[: len(split)].astype(np.float32)

        return keras.tree.map_structure(joined, *outputs)

    def _validating(self) -> Callable[[Integers], Any]:
        """From the positions of validation images to their outputs."""
        split = self._data.validation
        if features := self.features:
            shown = augment.validation_views(
                self._recipe.values, self._data.shape.image, len(split)
            )
            each = [features.of(split, view) for view in shown]
            return lambda rows: keras.tree.map_structure(
                lambda *outputs: np.mean(np.asarray(outputs, np.float32), axis=0),
                *(features.outputs(inputs(rows)) for inputs in each),
            )
        fed = augment.unchanged(len(split)).__getitem__ if self.is_resident else split.take
        return lambda rows: self.predictor.predict_on_batch(fed(rows))

    @property
    def predictor(self) -> keras.Model:
        if self._predictor is None:
            with _placed(self._hardware):
                inputs = pixels = keras.Input(self._data.shape.image, dtype="uint8")
                if self.is_resident:
                    inputs, pixels = resident.inputs(self._data.validation)
                x = views.scaled(pixels, self.encoding.scaling)
                outputs = views.averaged(self.model, x, self.encoding, self._recipe.values)
                self._predictor = keras.Model(inputs, outputs)
            self._predictor.jit_compile = self.trainer.jit_compile
            self._predictor.run_eagerly = self.trainer.run_eagerly
        return self._predictor

    def forget_predictor(self) -> None:
        """Its traced graph may be out of date, once a user's code has had the model."""
        self._predictor = None


def uses_ema(model: keras.Model) -> bool:
    optimizer = unwrapped(getattr(model, "optimizer", None))
    return any(getattr(o, "use_ema", False) for o in getattr(optimizer, "optimizers", [optimizer]))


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
