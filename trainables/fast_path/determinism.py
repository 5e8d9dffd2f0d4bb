"""Whether a step gives the same output for an image every time, and a digest of what it computes.

Keras's own layers are judged by their kind. Any other code is traced, and its operations are read.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from trainables.fast_path.graph import Slot, Step
from trainables.fast_path.shortcuts import is_replaced
from trainables.layers import all_layers

_LIBRARIES = ("keras.", "keras_hub.")
_ONLY_READ_STATE = {"ReadVariableOp", "ResourceGather", "Assert"}
# They take `training`, and do nothing with it but pass it on.
_PASS_IT_ON = (layers.Dense, layers.EinsumDense, layers.MultiHeadAttention, layers.Resizing)
_MAKE_MASKS = (layers.Masking, layers.Embedding)  # which would not survive in a cache


def digest(step: Step, tensors: Mapping[Slot, Any], training: set[int]) -> str | None:
    """None if its output may vary. `training` has the ids of the variables that train."""
    parts = _parts(step.operation)
    if any(id(weight) in training for weight in step.weights):
        return None
    if step.kwargs.get("training", False) is not False:
        return None
    if any(isinstance(part, _MAKE_MASKS) or part.activity_regularizer for part in parts):
        return None
    is_library = _is_from_a_library(step.operation) and all(map(_is_unaltered, parts))
    if is_library and (step.is_inference or all(map(_ignores_training, parts))):
        return _hash([_described(step), *step.weights])
    if is_library and any(part.variables != part.weights for part in parts):
        return None  # it has a random generator
    if keras.backend.backend() != "tensorflow":
        return None
    traces = {_traced(step, tensors, training, mode) for mode in (True, False)}
    found = traces.pop() if len(traces) == 1 else None
    return found if found and _treats_images_apart(step, tensors) else None


def _parts(operation: Any) -> list[keras.Layer]:
    return all_layers(operation) if isinstance(operation, keras.Layer) else []


def _is_from_a_library(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).startswith(_LIBRARIES)


def _is_unaltered(layer: keras.Layer) -> bool:
    """Whether its config tells all that it does."""
    activation = getattr(layer, "activation", None)
    is_ours = getattr(getattr(layer.call, "func", None), "__module__", "").startswith("trainables.")
    return (
        _is_from_a_library(layer)
        and not isinstance(layer, layers.Lambda)
        and (not callable(activation) or _is_from_a_library(activation))
        and (is_ours or not is_replaced(layer, "call"))
    )


def _ignores_training(layer: keras.Layer) -> bool:
    if type(layer) is layers.BatchNormalization:
        return not layer.trainable
    if type(layer) is layers.Dropout:
        return not layer.rate
    is_stock = type(layer).__module__.startswith("keras.")
    takes_it = "training" in type(layer).call.__code__.co_varnames
    return is_stock and (type(layer) in _PASS_IT_ON or not takes_it)


def _described(step: Step) -> str:
    operation = step.operation
    config = operation.get_config() if isinstance(operation, keras.Operation) else {}
    settings = {key: value for key, value in config.items() if key not in ("name", "trainable")}
    options = {key: value for key, value in step.kwargs.items() if key != "training"}
    constants = [
        (path, _hash([value]) if hasattr(value, "__array__") else repr(value))
        for path, value in keras.tree.flatten_with_path((step.args, options))
        if not isinstance(value, Slot)
    ]
    kind = getattr(operation, "__name__", type(operation).__name__)
    dtypes = [part.dtype_policy.name for part in _parts(operation)]
    return json.dumps([kind, keras.saving.serialize_keras_object(settings), constants, dtypes])


def _traced(step: Step, tensors: Mapping[Slot, Any], training: set[int], mode: bool) -> str | None:
    import tensorflow as tf

    losses: list[Any] = []

    def call(*given: Any) -> list[Any]:
        outputs = step(dict(zip(step.inputs, given, strict=True)), training=mode)
        losses.extend(getattr(step.operation, "losses", ()))
        return outputs

    specs = [tf.TensorSpec.from_tensor(tensors[slot]) for slot in step.inputs]
    traced = tf.function(call).get_concrete_function(*specs)
    operations = traced.graph.get_operations()
    frozen = {id(weight.value) for weight in step.weights if id(weight) not in training}
    if losses or not frozen.issuperset(map(id, traced.variables)):
        return None
    if any(op.op_def.is_stateful and op.type not in _ONLY_READ_STATE for op in operations):
        return None
    numbers = {op: number for number, op in enumerate(operations)}  # since their names vary
    described = [
        (
            op.type,
            [(numbers[tensor.op], tensor.value_index) for tensor in op.inputs],
            sorted((k, v.SerializeToString()) for k, v in op.node_def.attr.items() if k[0] != "_"),
        )
        for op in operations
    ]
    constants = [tensor for tensor in traced.captured_inputs if tensor.dtype != tf.resource]
    return _hash([repr(described), *constants, *step.weights])


def _treats_images_apart(step: Step, tensors: Mapping[Slot, Any]) -> bool:
    """A layer that divides by its batch's largest value, say, does not."""
    together = step(tensors)
    for row in (slice(0, 1), slice(1, 2)):
        alone = step({slot: tensors[slot][row] for slot in step.inputs})
        for one, both in zip(alone, together, strict=True):
            if not are_close(one, both[row]):
                return False
    return True


def are_close(one: Any, other: Any) -> bool:
    """To rounding."""
    share = 0.03 if "16" in keras.backend.standardize_dtype(one.dtype) else 1e-4
    one, other = (ops.convert_to_numpy(ops.cast(tensor, "float32")) for tensor in (one, other))
    return one.shape == other.shape and bool(np.abs(one - other).max() <= share * np.abs(one).max())


def _hash(parts: Iterable[Any]) -> str:
    """Of texts and tensors."""
    total = hashlib.sha256()
    for part in parts:
        array = np.asarray(part if isinstance(part, str) else ops.convert_to_numpy(part))
        total.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    return total.hexdigest()
