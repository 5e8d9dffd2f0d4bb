"""The one place that is specific to TensorFlow."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import keras
import tensorflow as tf

from trainables.hardware import visible_gpus


def claim_gpus(memory_share: float | None) -> tuple[str, ...]:
    """The usable GPUs' names. With a share, no trial can take the memory of its neighbours."""
    mebibytes = min((gpu.mebibytes for gpu in visible_gpus().values()), default=0)
    for device in tf.config.list_physical_devices("GPU"):
        if memory_share and mebibytes:
            limit = tf.config.LogicalDeviceConfiguration(int(mebibytes * memory_share))
            tf.config.set_logical_device_configuration(device, [limit])
        else:
            tf.config.experimental.set_memory_growth(device, True)
    return tuple(device.name for device in tf.config.list_logical_devices("GPU"))


def mirrored(devices: tuple[str, ...]) -> AbstractContextManager[Any]:
    """A model built in this block splits each batch among the devices."""
    scope: AbstractContextManager[Any] = tf.distribute.MirroredStrategy(list(devices)).scope()
    return scope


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
