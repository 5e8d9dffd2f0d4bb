"""Finds the form in which a user's model wants its images and labels."""

import math
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from trainables.data.images import DataShape
from trainables.errors import InputError
from trainables.training import weights
from trainables.training.batches import Encoding
from trainables.training.heads import head_losses, head_names


def encoding_of(model: keras.Model, shape: DataShape, objective: str, labels: str) -> Encoding:
    """This also builds a model that has no Input. `labels` is as in BuilderTraits."""
    classes = len(shape.class_names)
    rows = classes + 1  # unlike any other axis, so that nothing broadcasts by chance
    images, outputs = _first_call(model, shape.image, rows)
    names, losses = head_names(model, outputs), head_losses(model, outputs)
    heads = []
    for name, output, loss in zip(names, keras.tree.flatten(outputs), losses, strict=True):
        units = tuple(output.shape)[1:]
        if units == (1,) and classes == 2:
            heads.append(replace(images, binary=True))
        elif units == (classes,):
            form = _label_form(loss, output) if labels == "by_loss" else labels
            one_hot = classes if form == "one_hot" else None
            heads.append(replace(images, one_hot=one_hot, column=form == "column"))
        else:
            which = f"output {name}" if len(names) > 1 else "output"
            raise InputError(
                f"the model's {which} has shape {units}, but there are {classes} classes"
            )
    if not keras.tree.is_nested(outputs):
        return heads[0]
    scored = _scored_head(names, objective)
    structure = keras.tree.lists_to_tuples(keras.tree.pack_sequence_as(outputs, heads))
    return replace(heads[scored], heads=structure, scored_head=scored)


def _scored_head(names: list[str], objective: str) -> int:
    """The head that the objective names. Under `val_loss`, which is of them all, the first."""
    named = [name for name in names if objective.removeprefix("val_").startswith(f"{name}_")]
    return names.index(max(named, key=len)) if named else 0


def _label_form(loss: Any, output: Any) -> str:
    """A user's loss may accept several forms, so this is the one under which right answers pay."""
    rows, classes = output.shape
    labels = np.arange(rows, dtype=np.int32) % classes
    one_hot = np.eye(classes, dtype=np.float32)[labels]
    right = 0.9 * one_hot + 0.1 / classes

    def reward(truth: Any) -> float:
        try:
            losses = [
                keras.ops.mean(loss(*map(keras.ops.convert_to_tensor, (truth, answers))))
                for answers in (right, np.roll(right, 1, axis=1))
            ]
        except Exception:  # each backend has its own errors for the wrong form; or there is no loss
            return -math.inf
        return float(losses[1] - losses[0])

    rewards = {
        "one_hot": reward(one_hot),
        "integer": reward(labels),
        "column": reward(labels[:, None]),
    }
    best = max(rewards.values())
    return next((form for form in rewards if rewards[form] >= 0.9 * best > 0), "integer")


def _first_call(model: keras.Model, image: tuple[int, int, int], rows: int) -> tuple[Encoding, Any]:
    forms, errors = _input_forms(model, image), []
    for form in forms:
        try:
            seeds = weights.values_of(states := weights.seed_states(model))
            outputs = model(keras.ops.zeros((rows, *form.image)), training=False)
            weights.assign(states, seeds)  # some layers draw at inference too
            return form, outputs
        except Exception as error:  # with no Input, only a call shows that it needs colour
            errors.append(error)
    raise errors[0]


def _input_forms(model: keras.Model, image: tuple[int, int, int]) -> list[Encoding]:
    """The image as it is, without its one channel, flat, or with that channel repeated."""
    height, width, channels = image
    as_it_is = Encoding(image, None)
    if channels == 1:
        colour, plane = [Encoding((height, width, 3), None)], [Encoding((height, width), None)]
    else:
        colour, plane = [], []
    inputs = getattr(model, "inputs", None)
    if not inputs:
        return [as_it_is, *colour]
    if len(inputs) > 1:
        raise InputError(f"the model takes {len(inputs)} inputs, but the data has one: the image")
    declared = tuple(inputs[0].shape[1:])
    for form in (as_it_is, *plane, Encoding((math.prod(image),), None), *colour):
        if len(form.image) == len(declared) and all(
            side in (None, actual) for side, actual in zip(declared, form.image, strict=True)
        ):
            return [form]
    can_resize = len(declared) == 3 and declared[2] in (channels, 3)
    remedy = f"; set data.image_size to {list(declared[:2])}" if can_resize else ""
    raise InputError(
        f"the model takes input of shape {declared}, but the images are {image}{remedy}"
    )
