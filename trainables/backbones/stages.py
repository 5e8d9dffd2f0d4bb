"""Rebuilds a network as a chain of stages that ends in a vector, mostly of Keras's own layers."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import keras
from keras import layers

from trainables.errors import InputError
from trainables.fast_path.graph import Graph, Slot, Step, graph_of, run

_MERGES = (layers.Add, layers.Concatenate)
_TO_PROBABILITIES = (keras.activations.softmax, keras.activations.sigmoid)
_FEWEST_FEATURES = 32
_CLASS_TOKENS = ("cls_token", "class_token")


def staged(network: keras.Model, image: tuple[int, int, int]) -> tuple[keras.Model, int]:
    """Also gives how many of the stages may train."""
    graph = graph_of(network)
    if graph is None or len(graph.outputs) != 1:
        raise InputError("it must be a functional or Sequential model, with one input and output")
    pixels, x = _input(network, image)
    steps, blocks = _unrolled(graph)
    _name_apart(steps)
    tensors = {graph.image: x}
    run(steps, tensors)
    end = _pooled(tensors[_before_classifying(steps, graph.outputs[0], tensors)], network)
    cuts = blocks or _last_at_each_size(steps, tensors)
    ends = [pixels, *(tensors[slot] for slot in cuts), end]
    return _chain(ends), len(cuts) + (not blocks)


def in_one_stage(network: keras.Model, image: tuple[int, int, int]) -> tuple[keras.Model, int]:
    """For a network whose layers can be saved only within it, such as keras-hub's ViT."""
    pixels, x = _input(network, image)
    output = network(keras.tree.pack_sequence_as(network.input, [x]))
    return _chain([pixels, _pooled(output, network)]), 1


def _input(network: keras.Model, image: tuple[int, int, int]) -> tuple[Any, Any]:
    """The chain's input, and its images at the size that the network takes."""
    declared = network.inputs[0].shape[1:]
    if len(declared) != 3 or declared[2] not in (image[2], 3):
        raise InputError(f"it takes input of shape {declared}, but the images are {image}")
    pixels = keras.Input((*image[:2], declared[2]))
    if None in declared or declared[:2] == image[:2]:
        return pixels, pixels
    return pixels, layers.Resizing(*declared[:2], antialias=True)(pixels)


def _chain(ends: list[keras.KerasTensor]) -> keras.Model:
    stages = [keras.Model(a, b, name=f"stage_{n}") for n, (a, b) in enumerate(pairwise(ends), 1)]
    chain = keras.Sequential([keras.Input(ends[0].shape[1:]), *stages], name="backbone")
    chain.trainable = True  # a file may have been saved frozen
    return chain


def _unrolled(graph: Graph) -> tuple[list[Step], list[Slot]]:
    """keras-hub makes DINOv2's encoder one layer. Also gives the input of each of its blocks."""
    steps, starts = list[Step](), list[Slot]()
    for step in graph.steps:
        if type(step.operation).__name__ != "DINOV2Encoder":
            steps.append(step)
            continue
        blocks = step.operation.layers
        slots = [step.inputs[0], *(Slot() for _ in blocks[1:]), step.outputs[0]]
        for block, (given, made) in zip(blocks, pairwise(slots), strict=True):
            steps.append(Step(block, (given,), {}, (made,)))
        starts += slots[:-1]
    return steps, starts


def _name_apart(steps: list[Step]) -> None:
    """Models that were nested may use the same names."""
    seen = Counter[str]()
    for operation in {id(step.operation): step.operation for step in steps}.values():
        if isinstance(operation, keras.Operation):
            seen[name := operation.name] += 1
            operation.name = name if seen[name] == 1 else f"{name}__{seen[name]}"


def _before_classifying(steps: list[Step], output: Slot, tensors: dict[Slot, Any]) -> Slot:
    """A classifier gives up its last kernel. It ends in probabilities, or in a few logits."""
    is_classifier = math.prod(tensors[output].shape[1:]) < _FEWEST_FEATURES
    for step in reversed(steps):
        activation = getattr(step.operation, "activation", None)
        is_classifier |= activation in _TO_PROBABILITIES or isinstance(
            step.operation, layers.Softmax
        )
        if any(len(weight.shape) > 1 for weight in step.weights):
            return step.inputs[0] if is_classifier else output
    raise InputError("it has no kernels, and so nothing that it has learned")


def _pooled(x: keras.KerasTensor, network: keras.Model) -> keras.KerasTensor:
    if len(x.shape) == 4:
        return layers.GlobalAveragePooling2D(name="pooled")(x)
    if len(x.shape) == 3 and any(weight.name in _CLASS_TOKENS for weight in network.weights):
        return x[:, 0]
    return layers.GlobalAveragePooling1D(name="pooled")(x) if len(x.shape) == 3 else x


def _last_at_each_size(steps: list[Step], tensors: dict[Slot, Any]) -> list[Slot]:
    """A CNN's stage ends where its feature map next shrinks, after its last block if it has any."""
    last: dict[int, Slot] = {}
    last_block: dict[int, Slot] = {}
    for slot, ends_a_block in _bottlenecks(steps):
        if len(shape := tensors[slot].shape) == 4 and shape[1] > 1:
            (last_block if ends_a_block else last)[shape[1]] = slot
    ends = last | last_block
    return [ends[size] for size in sorted(ends, reverse=True)[:-1]]


def _bottlenecks(steps: list[Step]) -> Iterator[tuple[Slot, bool]]:
    """The tensors that all later steps depend on alone, and whether each follows a merge."""
    last_read = {slot: index for index, step in enumerate(steps) for slot in step.inputs}
    needed_until, has_merged, has_kernels = -1, False, False
    for index, step in enumerate(steps):
        has_kernels |= any(len(weight.shape) > 1 for weight in step.weights)
        has_merged = isinstance(step.operation, _MERGES) or (has_merged and not step.weights)
        is_padding = isinstance(step.operation, layers.ZeroPadding2D)
        if needed_until <= index and has_kernels and len(step.outputs) == 1 and not is_padding:
            yield step.outputs[0], has_merged
        needed_until = max(needed_until, *(last_read.get(slot, -1) for slot in step.outputs))
