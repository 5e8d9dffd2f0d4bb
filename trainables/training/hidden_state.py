"""Finds random numbers in a user's training step that no checkpoint could restore."""

from typing import Any

import keras

from trainables.errors import NotResumableError
from trainables.layers import all_layers
from trainables.training.batches import Batch

_STATEFUL_OPS = ("Random", "Multinomial", "TruncatedNormal", "ParameterizedTruncatedNormal")


def _is_hub_graph(layer: keras.Layer) -> bool:
    """A keras-hub backbone has no code of its own, though its layers may."""
    return type(layer).__module__.startswith("keras_hub.") and isinstance(layer, keras.Function)


def own_code(model: keras.Model) -> frozenset[str]:
    """The names of the layers, losses and other parts of a model that are not Keras's."""
    layers = [layer for layer in all_layers(model) if not _is_hub_graph(layer)]
    attributes = ("function", "activation", "kernel_regularizer", "activity_regularizer")
    parts: list[Any] = [*layers, getattr(model, "optimizer", None), *keras.tree.flatten(model.loss)]
    parts += [getattr(layer, name, None) for layer in layers for name in attributes]
    return frozenset(
        getattr(part, "__name__", type(part).__name__)
        for part in parts
        if not isinstance(part, str | None)
        and not getattr(part, "__module__", "").startswith("keras.")
    )


def require_restorable_randomness(model: keras.Model, batch: Batch) -> None:
    """Traces a step, and runs nothing. JAX needs no check, since it allows no hidden state."""
    if keras.backend.backend() != "tensorflow" or model.run_eagerly or not own_code(model):
        return
    import tensorflow as tf

    spec = tf.nest.map_structure(lambda array: tf.TensorSpec(array.shape, array.dtype), batch)
    strategy = model.distribute_strategy
    traced = tf.function(lambda data: strategy.run(model.train_step, (data,)))
    step = traced.get_concrete_function(spec)
    graph = step.graph.as_graph_def()
    nodes = [*graph.node, *(node for part in graph.library.function for node in part.node_def)]
    saved = {id(variable.value) for variable in model.variables}
    uses_global_seed = any(
        "seed_generator" in v.name and id(v) not in saved for v in step.variables
    )
    if uses_global_seed or any(node.op.startswith(_STATEFUL_OPS) for node in nodes):
        raise NotResumableError("it draws random numbers without a keras.random.SeedGenerator")
