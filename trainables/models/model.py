"""What describes a built-in model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from trainables.data.images import DataShape
from trainables.models.parameters import Parameters, Values

if TYPE_CHECKING:
    import keras


@dataclass(frozen=True)
class BuiltInModel:
    """Reading a config imports every model's file, so each imports Keras within its functions."""

    about: str  # for docs/parameters.md
    parameters: Parameters
    # Takes scaled images and gives float32 logits. It is not compiled.
    build: Callable[[Values, DataShape], keras.Model]
    size_parameter: str | None = None  # `suggest` raises it if the winner underfits
    # Sets weights from a sample of scaled training images, before the first epoch.
    initialise: Callable[[keras.Model, Any], None] | None = None
    is_chain: bool = False  # each layer feeds the next and no other, which allows shortcuts
    renormalises_kernels: bool = False  # Muon resets their norms, as suits batch norm after them
