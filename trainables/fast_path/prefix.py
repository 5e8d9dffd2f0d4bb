"""Cuts a model in two: a frozen prefix, whose outputs can be kept, and the rest, which trains."""

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from trainables.fast_path import determinism, modes
from trainables.fast_path.graph import Graph, Slot, Step, filled, graph_of, run
from trainables.fast_path.shortcuts import is_replaced

FEATURES = "features"  # the model takes {FEATURES: what the prefix gave} in place of images
_LEAST_WORK = 100  # multiplications spared for each value kept, or else reading it gains nothing
_SEE_THE_IMAGES = ("fit", "train_step", "test_step", "compute_loss", "compute_metrics")


class NothingToShareError(Exception):
    """Says why a model's frozen layers must run in every epoch."""


@dataclass(frozen=True)
class Prefix:
    graph: Graph
    steps: list[Step]
    later_steps: list[Step]
    kept: dict[Slot, tuple[tuple[int, ...], str]]  # the shape for one image, and the dtype
    flip: Step | None  # a RandomFlip among the steps. Then both sides of each image are kept
    digest: str  # equal for prefixes that compute the same

    @property
    def size(self) -> int:
        """The number of values for each image."""
        return sum(math.prod(shape) for shape, _ in self.kept.values()) * (2 if self.flip else 1)

    def features(self, images: Any) -> Any:
        """A row of float32 for each image."""
        rows = []
        for is_mirrored in (False, True) if self.flip else (False,):
            tensors = {self.graph.image: images}
            for step in self.steps:
                run([step], tensors)
                if step is self.flip and is_mirrored:
                    tensors[step.outputs[0]] = ops.flip(tensors[step.outputs[0]], axis=2)
            for slot, (shape, _) in self.kept.items():
                rows.append(ops.cast(ops.reshape(tensors[slot], (-1, math.prod(shape))), "float32"))
        return ops.concatenate(rows, axis=1)

    def rest(self, features: Any, **mode: Any) -> Any:
        """The model's outputs."""
        if self.flip:
            features = self._chosen_sides(self.flip, features)
        tensors, start = {}, 0
        for slot, (shape, dtype) in self.kept.items():
            columns = features[:, start : (start := start + math.prod(shape))]
            tensors[slot] = ops.cast(ops.reshape(columns, (-1, *shape)), dtype)
        run(self.later_steps, tensors, **mode)
        return filled(self.graph.output, tensors)

    @staticmethod
    def _chosen_sides(flip: Step, features: Any) -> Any:
        """The layer flips images of two pixels, and so tosses the coins that it would have."""
        two_pixels = ops.zeros_like(features[:, None, :2, None]) + np.array([[0], [1]], np.float32)
        (flipped,) = flip({flip.inputs[0]: two_pixels})
        plain, mirrored = ops.split(features, 2, axis=1)
        return ops.where(flipped[:, 0, 0] > 0, mirrored, plain)


def has_frozen_kernels(model: keras.Model) -> bool:
    return any(len(weight.shape) > 1 for weight in model.non_trainable_weights)


def prefix_of(model: keras.Model, two_images: Any, scopes_mode: bool = False) -> Prefix:
    """`two_images` differ, and are as the model takes them. Raises NothingToShareError."""
    graph = graph_of(model)
    if graph is None or any(_overrides(model, method) for method in _SEE_THE_IMAGES):
        raise NothingToShareError("the model is not a plain functional or Sequential one")
    tensors = {graph.image: ops.convert_to_tensor(two_images)}
    training = set(map(id, model.trainable_variables))
    digests: dict[Step, str] = {}
    flip, obstacles, ending_training = None, [], set[Step]()
    for step in graph.steps:
        if not all(slot in tensors for slot in step.inputs):
            continue
        if flip is None and not ending_training and _is_plain_flip(step, tensors):
            flip, digests[step] = step, f"flip in {step.operation.compute_dtype}"
            outputs = step(tensors, training=False)
        elif found := determinism.digest(step, tensors, training):
            digests[step] = found
            outputs, is_still_training = modes.called_in_training(step, tensors)
            ending_training |= set() if is_still_training or scopes_mode else {step}
        else:
            obstacles.append(step)
            continue
        if all(tuple(getattr(output, "shape", ()))[:1] == (2,) for output in outputs):
            tensors |= dict(zip(step.outputs, outputs, strict=True))
        else:  # such as a batch's mean, or a table that all images share
            del digests[step]
    steps = _trimmed(list(digests), graph, tensors)
    kept = {
        slot: (tuple(tensors[slot].shape[1:]), keras.backend.standardize_dtype(tensors[slot].dtype))
        for slot in _needed_later(steps, graph)
    }
    later = modes.steps_without(graph, set(steps), ending_training)
    flip = flip if flip in steps else None
    prefix = Prefix(graph, steps, later, kept, flip, _digest(steps, digests, kept))
    if sum(_work(step, tensors) for step in steps) < _LEAST_WORK * prefix.size:
        raise NothingToShareError(_why_so_little(obstacles, training))
    if not _treats_images_apart(prefix, two_images, tensors):
        raise NothingToShareError("an image's features depend on the rest of its batch")
    return prefix


def accept_features(model: keras.Model, prefix: Prefix, scopes_mode: bool) -> None:
    """The model keeps its optimizer, losses and metrics, and still takes images too."""
    plain = model.call

    def call(inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        if isinstance(inputs, dict) and FEATURES in inputs:
            return prefix.rest(inputs[FEATURES], **{"training": training} if scopes_mode else {})
        return plain(inputs, training=training, mask=mask)

    model.call, model.input_spec = call, None


class Compiled(keras.Model):
    """Compiles a function of another model's layers, through `predict_on_batch`."""

    def __init__(self, function: Callable[[Any], Any], model: keras.Model) -> None:
        super().__init__(dtype="float32")
        self.function, self.owner, self.built = function, model, True
        self.jit_compile = model.jit_compile

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        return self.function(inputs)


def _overrides(model: keras.Model, method: str) -> bool:
    is_inherited = getattr(type(model), method) is getattr(keras.Model, method)
    return not is_inherited or is_replaced(model, method)


def _is_plain_flip(step: Step, tensors: dict[Slot, Any]) -> bool:
    layer = step.operation
    return (
        type(layer) is keras.layers.RandomFlip
        and (layer.mode, layer.data_format) == ("horizontal", "channels_last")
        and "training" not in step.kwargs
        and not is_replaced(layer, "call")
        and [len(tensors[slot].shape) for slot in step.inputs] == [4]
    )


def _needed_later(steps: list[Step], graph: Graph) -> list[Slot]:
    """The prefix's tensors that the rest of the model reads."""
    inside = set(steps)
    read = {slot for step in graph.steps if step not in inside for slot in step.inputs}
    made = [graph.image, *(slot for step in steps for slot in step.outputs)]
    return [slot for slot in made if slot in read.union(graph.outputs)]


def _trimmed(steps: list[Step], graph: Graph, tensors: dict[Slot, Any]) -> list[Step]:
    """Without last steps that spare nothing, such as a dropout of 0. More trials then share it."""

    def size(slots: Iterable[Slot]) -> int:
        return sum(math.prod(tensors[slot].shape) for slot in slots)

    kept: list[Step] = []
    read: set[Slot] = set()
    for step in reversed(steps):
        if (
            step.weights
            or read.intersection(step.outputs)
            or size(step.outputs) < size(step.inputs)
        ):
            kept.insert(0, step)
            read.update(step.inputs)
    return kept


def _digest(steps: list[Step], digests: dict[Step, str], kept: Iterable[Slot]) -> str:
    made = (slot for step in steps for slot in step.outputs)
    numbers = {slot: number for number, slot in enumerate(made)}
    wiring = [(digests[step], [numbers.get(slot) for slot in step.inputs]) for step in steps]
    described = keras.__version__, keras.backend.backend(), wiring, list(map(numbers.get, kept))
    return hashlib.sha256(repr(described).encode()).hexdigest()


def _work(step: Step, tensors: dict[Slot, Any]) -> int:
    """Roughly, its multiplications for one image."""
    places = math.prod(tensors[step.outputs[0]].shape[1:-1])
    return places * sum(math.prod(w.shape) for w in step.weights if len(w.shape) > 1)


def _treats_images_apart(prefix: Prefix, two_images: Any, tensors: dict[Slot, Any]) -> bool:
    """Keras's layers do, and others have been tried. An operation may still span the batch."""
    if all(isinstance(step.operation, keras.Layer) for step in prefix.steps):
        return True
    alone = {prefix.graph.image: ops.convert_to_tensor(two_images[1:])}
    for step in prefix.steps:
        mode = {"training": False} if step is prefix.flip else {}
        alone |= dict(zip(step.outputs, step(alone, **mode), strict=True))
    return all(determinism.are_close(alone[slot], tensors[slot][1:]) for slot in prefix.kept)


def _why_so_little(obstacles: list[Step], training: set[int]) -> str:
    for step in obstacles:
        name = getattr(step.operation, "name", "")
        if any(id(weight) in training for weight in step.weights):
            return f"{name}, which trains, comes before most of them"
        return f"{name} comes before most of them, and may be random or differ in training"
    return "they do too little work"
