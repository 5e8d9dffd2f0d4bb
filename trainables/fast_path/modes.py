"""Follows `training` through a graph.

In Keras 3.16, `base(x, training=False)` also holds for each later layer that is not told otherwise.
A user's model must keep that meaning when `base` is skipped, and our own must not have it.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import keras

from trainables.fast_path.graph import Graph, Slot, Step, filled, graph_of, run


class _Calls(keras.Layer):
    def __init__(self, function: Callable[[bool | None], Any]) -> None:
        super().__init__(name="calls", dtype="float32")
        self.function, self.built = function, True

    def call(self, x: Any, training: bool | None = None) -> Any:
        self.function(training)
        return x


def called_in_training(step: Step, tensors: Mapping[Slot, Any]) -> tuple[list[Any], bool]:
    """Its outputs, and whether the next layer would still be told that the model is training."""
    outputs, told, nothing = list[Any](), list[bool | None](), keras.ops.zeros(())

    def both(training: bool | None) -> None:
        outputs.extend(step(tensors))
        _Calls(told.append)(nothing)

    _Calls(both)(nothing, training=True)
    return outputs, bool(told[0])


def steps_without(
    graph: Graph, skipped: set[Step], ending_training: Collection[Step]
) -> list[Step]:
    """Where a skipped step would have ended training, the next layer is told so."""
    steps, has_ended = [], False
    for step in graph.steps:
        if step in skipped:
            has_ended |= step in ending_training
        elif has_ended and isinstance(step.operation, keras.Layer):
            steps.append(replace(step, kwargs={"training": False, **step.kwargs}))
            has_ended = False
        else:
            steps.append(step)
    return steps


def scope_mode(model: keras.Model) -> None:
    """Tell every layer whether the model is training, unless its own call says."""
    graph = graph_of(model)
    assert graph

    def call(inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        run(graph.steps, tensors := {graph.image: inputs}, training=bool(training))
        return filled(graph.output, tensors)

    model.call = call
