"""Claims GPUs, and mirrors a model over several."""

from contextlib import AbstractContextManager
from functools import cache
from importlib.metadata import distributions
from typing import Any

import tensorflow as tf

from trainables.errors import InputError
from trainables.hardware import least_mebibytes, visible_gpus


def claim_gpus(memory_share: float | None) -> tuple[str, ...]:
    """The usable GPUs' names. With a share, no trial can take the memory of its neighbours."""
    _require_a_cudnn_for_these_cards()
    mebibytes = least_mebibytes(visible_gpus())
    for device in tf.config.list_physical_devices("GPU"):
        if memory_share and mebibytes:
            limit = tf.config.LogicalDeviceConfiguration(int(mebibytes * memory_share))
            tf.config.set_logical_device_configuration(device, [limit])
        else:
            tf.config.experimental.set_memory_growth(device, True)
    return tuple(device.name for device in tf.config.list_logical_devices("GPU"))


def _require_a_cudnn_for_these_cards() -> None:
    """cuDNN 9.11 dropped the cards before Turing, such as the V100."""
    if all(gpu.capability >= 7.5 for gpu in visible_gpus().values()):
        return
    for cudnn in distributions(name="nvidia-cudnn-cu12"):
        if tuple(map(int, cudnn.version.split(".")[:2])) >= (9, 11):
            raise InputError(
                f"cuDNN {cudnn.version} does not run on a GPU this old; "
                "install an earlier one with: pip install 'nvidia-cudnn-cu12<9.11'"
            )


def mirrored(devices: tuple[str, ...]) -> AbstractContextManager[Any]:
    """A model built in this block splits each batch among the devices."""
    scope: AbstractContextManager[Any] = _strategy(devices).scope()
    return scope


def share_overflows(optimizer: Any) -> None:
    """In float16, Keras skips a step only if the first replica's gradients have overflowed."""
    if not hasattr(optimizer, "check_finite") or "check_finite" in vars(optimizer):
        return
    on_this_replica = optimizer.check_finite

    def on_every_replica(gradients: Any) -> Any:
        overflowed = 1 - tf.cast(on_this_replica(gradients), tf.float32)
        return tf.equal(tf.distribute.get_replica_context().all_reduce("SUM", overflowed), 0)

    optimizer.check_finite = on_every_replica


@cache
def _strategy(devices: tuple[str, ...]) -> Any:
    """One for the process: a second cannot nest in the first, and would reuse its collectives."""
    return tf.distribute.MirroredStrategy(list(devices))
