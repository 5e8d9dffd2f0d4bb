"""A functional model as a flat list of steps, with the models inside it opened up.

Keras has no public way to walk a graph, so all use of its nodes is in this file.
"""

from collections.abc import Iterable, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any

import keras
from keras.src.models.functional import Functional

from trainables.fast_path.shortcuts import is_replaced


class Slot:
    """Stands for one tensor of the graph."""


@dataclass(frozen=True, eq=False)
class Step:
    operation: Any  # a layer, or one of keras.ops
    args: Any  # these two have slots in place of tensors
    kwargs: Mapping[str, Any]
    outputs: tuple[Slot, ...]

    @property
    def inputs(self) -> list[Slot]:
        return _slots((self.args, self.kwargs))

    @property
    def weights(self) -> list[keras.Variable]:
        return list(getattr(self.operation, "weights", ()))

    @property
    def is_inference(self) -> bool:
        """Whether it is called with `training=False` even while the model trains."""
        return self.kwargs.get("training") is False

    def __call__(self, tensors: Mapping[Slot, Any], **mode: Any) -> list[Any]:
        args, kwargs = filled((self.args, dict(self.kwargs)), tensors)
        kwargs = mode | kwargs if isinstance(self.operation, keras.Layer) else kwargs
        return list(keras.tree.flatten(self.operation(*args, **kwargs)))


@dataclass(frozen=True)
class Graph:
    image: Slot
    steps: list[Step]
    output: Any  # slots, nested as the model's outputs are

    @property
    def outputs(self) -> list[Slot]:
        return _slots(self.output)


def _slots(structure: Any) -> list[Slot]:
    return [leaf for leaf in keras.tree.flatten(structure) if isinstance(leaf, Slot)]


def filled(structure: Any, tensors: Mapping[Slot, Any]) -> Any:
    return keras.tree.map_structure(lambda x: tensors[x] if isinstance(x, Slot) else x, structure)


def run(steps: Iterable[Step], tensors: MutableMapping[Slot, Any], **mode: Any) -> None:
    """Adds each step's outputs to `tensors`. `mode` is any `training` argument."""
    for step in steps:
        tensors.update(zip(step.outputs, step(tensors, **mode), strict=True))


def functional_of(model: Any) -> Functional | None:
    """None unless calling the model does nothing but run its graph."""
    if not isinstance(model, keras.Model) or model.activity_regularizer is not None:
        return None
    if type(model).call not in (Functional.call, keras.Sequential.call):
        return None
    if is_replaced(model, "call"):
        return None
    return model._functional if isinstance(model, keras.Sequential) else model


def graph_of(model: keras.Model) -> Graph | None:
    """None unless the model is functional or Sequential, and has one input."""
    functional = functional_of(model)
    if functional is None or len(functional.inputs) != 1:
        return None
    image, steps = Slot(), list[Step]()
    given = _cast(image, "float32", functional.inputs[0].dtype, steps)
    output = keras.tree.pack_sequence_as(functional.output, _add(functional, [given], {}, steps))
    is_alone = isinstance(output, list | tuple) and len(output) == 1  # which Keras unpacks
    return Graph(image, steps, output[0] if is_alone else output)


def _add(
    model: Functional, inputs: list[Slot], mode: Mapping[str, Any], steps: list[Step]
) -> list[Slot]:
    """Appends the model's steps, and returns its outputs. `mode` is any `training` argument."""
    slots = {id(tensor): slot for tensor, slot in zip(model.inputs, inputs, strict=True)}

    def as_slot(value: Any) -> Any:
        return slots[id(value)] if isinstance(value, keras.KerasTensor) else value

    for _, nodes in sorted(model._nodes_by_depth.items(), reverse=True):
        for node in (node for node in nodes if not node.is_input):
            args, kwargs = node.arguments.convert(as_slot)
            if isinstance(node.operation, keras.Layer):
                kwargs = {**mode, **kwargs}
            if inner := _opened(node):
                given = [
                    _cast(as_slot(tensor), tensor.dtype, wanted.dtype, steps)
                    for tensor, wanted in zip(node.input_tensors, inner.inputs, strict=True)
                ]
                own_mode = {name: kwargs[name] for name in kwargs.keys() & {"training"}}
                outputs = _add(inner, given, own_mode, steps)
            else:
                outputs = [Slot() for _ in node.outputs]
                steps.append(Step(node.operation, args, kwargs, tuple(outputs)))
            slots |= dict(zip(map(id, node.outputs), outputs, strict=True))
    return [slots[id(tensor)] for tensor in model.outputs]


def _opened(node: Any) -> Functional | None:
    """The model that a node calls, if its inputs need no reshaping and come with no mask."""
    inner = functional_of(node.operation)
    if inner is None:
        return None
    ranks = [len(tensor.shape) for tensor in node.input_tensors]
    return inner if ranks == [len(tensor.shape) for tensor in inner.inputs] else None


def _cast(slot: Slot, dtype: str, wanted: str, steps: list[Step]) -> Slot:
    """As a model casts its inputs."""
    if dtype == wanted:
        return slot
    steps.append(Step(keras.ops.cast, (slot, wanted), {}, (cast := Slot(),)))
    return cast
