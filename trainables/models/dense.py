"""The dense layers and the normalisation that the plain models share."""

from typing import TYPE_CHECKING, Any

from trainables.models.parameters import Values

if TYPE_CHECKING:
    import keras


def penalty(values: Values) -> keras.Regularizer | None:
    import keras

    if not (values["l1"] or values["l2"]):
        return None
    return keras.regularizers.L1L2(values["l1"], values["l2"])


def kernel_options(values: Values) -> dict[str, Any]:
    return {"kernel_initializer": values["initializer"], "kernel_regularizer": penalty(values)}


def needs_bias(values: Values) -> bool:
    return not (values["batch_norm"] and values["batch_norm_position"] == "before")


def size_of(values: Values, name: str, number: int, factor: float) -> int:
    """A layer's own size if it has one, and else the shared size, scaled."""
    return int(values.get(f"{name}_{number}", max(1, round(values[name] * factor))))


def normalised(x: keras.KerasTensor, values: Values, place: str) -> keras.KerasTensor:
    """Add batch norm if the values ask for it at `place`: input, before or after an activation."""
    from keras import layers

    if place == "input":
        wanted = values["input_batch_norm"]
    else:
        wanted = values["batch_norm"] and values["batch_norm_position"] == place
    if not wanted:
        return x
    # The next layer can scale and shift the input itself, which saves a costly gradient.
    learns = place != "input"
    # Keras's momentum of 0.99 lags for hundreds of steps, which misleads the first rungs.
    return layers.BatchNormalization(momentum=0.9, center=learns, scale=learns)(x)


def dropped(x: keras.KerasTensor, values: Values) -> keras.KerasTensor:
    from keras import layers

    return layers.Dropout(values["dropout"])(x) if values["dropout"] else x


def head(x: keras.KerasTensor, values: Values, classes: int) -> keras.KerasTensor:
    """The hidden dense layers, and the logits."""
    from keras import layers

    for number in range(1, values["dense_layers"] + 1):
        units = size_of(values, "units", number, values["taper"] ** (number - 1))
        dense = layers.Dense(units, use_bias=needs_bias(values), **kernel_options(values))
        x = normalised(dense(dropped(x, values)), values, "before")
        x = normalised(layers.Activation(values["activation"])(x), values, "after")
    return layers.Dense(classes, dtype="float32", **kernel_options(values))(dropped(x, values))
