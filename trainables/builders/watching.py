"""Looks into a user's Keras code as it runs, by replacing methods for a short while."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import keras

from trainables.patching import replaced


@contextmanager
def calls_watched(layers: Iterable[keras.Layer], watcher: Callable[..., Any]) -> Iterator[None]:
    """Each layer's call becomes `watcher(layer, call, *args, **options)`.

    This works in subclassed models too, which have no graph to read.
    """
    with ExitStack() as stack:
        for layer in {id(layer): layer for layer in layers}.values():
            stack.enter_context(replaced(layer, "call", partial(watcher, layer, layer.call)))
        yield


@contextmanager
def optimizers_noted() -> Iterator[list[keras.Optimizer]]:
    """Gives a list, which gains each optimizer that is made in the block."""
    made: list[keras.Optimizer] = []
    initialise = keras.Optimizer.__init__

    def noting(optimizer: keras.Optimizer, *args: Any, **options: Any) -> None:
        initialise(optimizer, *args, **options)
        made.append(optimizer)

    with replaced(keras.Optimizer, "__init__", noting):
        yield made


@contextmanager
def inference_inputs(model: keras.Model) -> Iterator[list[Any]]:
    """Gives a list, which gains each batch of images that the model gets outside training."""
    batches: list[Any] = []

    def noting(layer: keras.Layer, call: Any, inputs: Any, *args: Any, **options: Any) -> Any:
        if not options.get("training"):
            with suppress(Exception):  # JAX is tracing, so there are no values
                images = keras.ops.cast(keras.tree.flatten(inputs)[0], "float32")
                batches.append(keras.ops.convert_to_numpy(images))
        return call(inputs, *args, **options)

    with calls_watched([model], noting), _eagerly():
        yield batches


@contextmanager
def _eagerly() -> Iterator[None]:
    if keras.backend.backend() != "tensorflow":
        yield
        return
    import tensorflow as tf

    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)
