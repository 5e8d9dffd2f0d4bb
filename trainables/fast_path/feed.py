"""Feeds batches to `fit` with little work for each."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import tensorflow as tf

if TYPE_CHECKING:
    from trainables.training.batches import Batch, Batches

_CHUNK_BYTES = 16_000_000


class Feed:
    """One tf.data pipeline for a model, which reads whichever batches it was last given.

    The one that Keras would make is autotuned. Ending an epoch can then wait out the tuning
    thread's sleep, which doubles each time, so that an epoch of 25 s takes 41.
    """

    def __init__(self, example: Batches) -> None:
        self._batches = current = [example]
        first = example[0]
        # Each call into Python has a cost, so one makes several batches.
        chunk = example.size * max(1, _CHUNK_BYTES // tf.nest.flatten(first)[0].nbytes)

        def generate() -> Iterator[Batch]:
            for start in range(0, example.count, chunk):
                yield current[0].between(start, start + chunk)

        signature = tf.nest.map_structure(
            lambda a: tf.TensorSpec((None, *a.shape[1:]), a.dtype), first
        )
        options = tf.data.Options()
        options.autotune.enabled = False
        # Keras opens the next epoch's iterator early, and it must not read before that begins.
        options.experimental_warm_start = False
        dataset = tf.data.Dataset.from_generator(generate, output_signature=signature).prefetch(1)
        dataset = dataset.rebatch(example.size, drop_remainder=example.count % example.size == 0)
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(len(example)))
        self._dataset = dataset.with_options(options)

    def __call__(self, batches: Batches) -> tf.data.Dataset:
        self._batches[0] = batches
        return self._dataset
