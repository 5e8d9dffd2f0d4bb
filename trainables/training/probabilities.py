"""From a model's outputs to class probabilities."""

from typing import Any, Literal

import keras
import numpy as np
from keras import layers, ops
from numpy.typing import NDArray

from trainables.training.batches import Encoding
from trainables.training.heads import head_losses

# softmax: probabilities. sigmoid: each lies in [0, 1]. linear: one unit that is fitted to 0 or 1.
OutputKind = Literal["softmax", "sigmoid", "logits", "linear"]


def output_kind(model: keras.Model, encoding: Encoding) -> OutputKind:
    """The outputs are judged, not the loss: many scripts pair a softmax with from_logits=True.

    The last weights are set to large values of either sign, which only an activation could tame.
    """
    random = np.random.default_rng(0)
    images = ops.convert_to_tensor(random.random((4, *encoding.image), np.float32))
    with keras.StatelessScope():
        outputs = model(images, training=False)
    units = encoding.scored(outputs).shape[-1]
    last = [w for w in model.weights if w.shape[-1:] == (units,) and "float" in w.dtype]
    large = [random.normal(0, 10, weight.shape).astype(weight.dtype) for weight in last]
    seen = [encoding.scored(outputs)]
    for sign in (1, -1):
        with keras.StatelessScope(
            [(w, sign * value) for w, value in zip(last, large, strict=True)]
        ):
            seen.append(encoding.scored(model(images, training=False)))
    rows = np.concatenate([ops.convert_to_numpy(ops.cast(part, "float32")) for part in seen])
    rows = rows[np.isfinite(rows).all(axis=1)]
    if np.all((rows >= 0) & (rows <= 1.01)):
        sums_to_one = units > 1 and np.allclose(rows.sum(axis=1), 1, atol=0.02)
        return "softmax" if sums_to_one else "sigmoid"
    loss = head_losses(model, outputs)[encoding.scored_head]
    is_hinge = "hinge" in getattr(loss, "__name__", type(loss).__name__).lower()
    is_stock = getattr(loss, "__module__", "").startswith("keras.")
    splits_at_zero = getattr(loss, "from_logits", False) or is_hinge or not is_stock
    return "logits" if units > 1 or splits_at_zero else "linear"


def probabilities(x: Any, kind: OutputKind) -> Any:
    """Rows that sum to 1, by Keras's own layers and operations."""
    if x.shape[1] == 1:  # one unit for two classes: p becomes (1 - p, p)
        p = ops.sigmoid(x) if kind == "logits" else ops.clip(x, 0.0, 1.0)
        return ops.concatenate([ops.subtract(1.0, p), p], axis=1)
    if kind == "sigmoid":
        x = ops.maximum(x, 1e-30)
        return ops.divide(x, ops.sum(x, axis=1, keepdims=True))
    return x if kind == "softmax" else layers.Softmax(name="probabilities", dtype="float32")(x)


def probabilities_in_numpy(x: NDArray[np.float32], kind: OutputKind) -> NDArray[np.float32]:
    """As `probabilities`, with no trip to a device. Outputs that are not finite may give NaN."""
    with np.errstate(over="ignore", invalid="ignore"):
        if x.shape[1] == 1:
            p = 1 / (1 + np.exp(-x)) if kind == "logits" else np.clip(x, 0, 1)
            return np.concatenate([1 - p, p], axis=1)
        if kind == "softmax":
            return x
        if kind == "sigmoid":
            shares = np.maximum(x, 1e-30)
        else:
            shares = x - x.max(axis=1, keepdims=True)
            np.exp(shares, out=shares)
        shares /= shares.sum(axis=1, keepdims=True)
    return shares
