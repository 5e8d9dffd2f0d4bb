"""What trying a builder has shown about how to run it. A study stores this."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class BuilderTraits:
    """The defaults describe a study of format 1, which recorded none of this."""

    detects_scaling: bool = False  # whether a model that scales its own input gets 0-255
    # A `fit` may compile the model, or convert the labels, so `build` need not show their form.
    labels: Literal["by_loss", "integer", "column", "one_hot"] = "by_loss"
    resumable: bool = True  # if not, a paused trial trains again from its start

    # The rest concern a HyperModel that overrides `fit`.
    fit_calls: Literal["each_epoch", "once"] = "each_epoch"
    own_loop: bool = False  # it trains without `model.fit`
    withheld: tuple[str, ...] = ()  # arguments that it sets itself, beside its **kwargs
    objective_from: str | None = None  # the logged metric whose value it returns as the objective
    objective_at_end: bool = False  # the objective is known only when it returns
