"""The one place that is specific to TensorFlow."""

import tensorflow as tf


def claim_gpus() -> bool:
    """Take GPU memory as it is needed, so that trials can share a card. False if none is usable."""
    devices = tf.config.list_physical_devices("GPU")
    for device in devices:
        tf.config.experimental.set_memory_growth(device, True)
    return bool(devices)
