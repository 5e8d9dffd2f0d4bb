"""The one place that is specific to TensorFlow."""

from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf


def claim_gpus() -> bool:
    """Take GPU memory as it is needed, so that trials can share a card. False if none is usable."""
    devices = tf.config.list_physical_devices("GPU")
    for device in devices:
        tf.config.experimental.set_memory_growth(device, True)
    return bool(devices)


class Feed:
    """One tf.data pipeline for a trial, which reads whichever batches it was last given.

    The one that Keras would make is autotuned. Ending an epoch can then wait out the tuning
    thread's sleep, which doubles each time, so that an epoch of 25 s takes 41.
    """

    def __init__(self, example: keras.utils.PyDataset) -> None:
        self._batches = current = [example]

        def generate() -> Iterator[Any]:
            yield from (current[0][index] for index in range(len(current[0])))

        signature = tuple(tf.TensorSpec((None, *a.shape[1:]), a.dtype) for a in example[0])
        options = tf.data.Options()
        options.autotune.enabled = False
        dataset = tf.data.Dataset.from_generator(generate, output_signature=signature)
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(len(example)))
        self._dataset = dataset.prefetch(2).with_options(options)

    def __call__(self, batches: keras.utils.PyDataset) -> tf.data.Dataset:
        self._batches[0] = batches
        return self._dataset
