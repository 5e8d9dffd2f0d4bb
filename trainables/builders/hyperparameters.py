"""The `hp` that a builder receives. It asks for each value at the moment it is first read."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras_tuner
import numpy as np
from keras_tuner.engine import hyperparameters as kinds
from keras_tuner.engine.base_tuner import BaseTuner

from trainables.errors import InputError
from trainables.models import quoted
from trainables.patching import replaced

# Given a name, its declaration as a config would write it, and its default, gives the value.
# The declaration is None for a name that only the config's space defines.
Chooser = Callable[[str, dict[str, Any] | None, Any], Any]


class AskingHyperParameters(keras_tuner.HyperParameters):
    def __init__(self, choose: Chooser, given: Collection[str]) -> None:
        super().__init__()
        self._choose, self._given = choose, given
        self._options: list[Any] = []
        self.read: set[str] = set()

    def Choice(  # noqa: N802
        self,
        name: str,
        values: Sequence[Any],
        ordered: bool | None = None,
        default: Any = None,
        parent_name: str | None = None,
        parent_values: Any = None,
    ) -> Any:
        # keras-tuner gets positions, since it refuses [0, 0.1] and turns booleans into integers.
        options = [value.item() if isinstance(value, np.generic) else value for value in values]
        self._options = [v for at, v in enumerate(options) if v not in options[:at]]
        first = 0 if default is None else self._options.index(default)
        positions = list(range(len(self._options)))
        return super().Choice(name, positions, None, first, parent_name, parent_values)

    def get(self, name: str) -> Any:
        self.read.add(name)
        if name in self._given and name not in self.values:
            self.values[name] = self._choose(name, None, None)
        return super().get(name)

    def is_given_but_unread(self, name: str) -> bool:
        return name in self._given and name not in self.values

    def _retrieve(self, hp: Any) -> Any:
        """Private to keras-tuner: each of its declaring methods ends here."""
        self.read.add(hp.name)
        if self.is_active(hp) and hp.name not in self.values:
            default = self._options[hp.default] if isinstance(hp, kinds.Choice) else hp.default
            declaration = self._declaration(hp)
            value = self._choose(hp.name, declaration, default)
            # The config may have a number in quotes, which only this declaration shows to be one.
            self.values[hp.name] = quoted.like(declaration.get("values", [default]), value)
        return super()._retrieve(hp)

    def _declaration(self, hp: Any) -> dict[str, Any]:
        if isinstance(hp, kinds.Choice):
            return {"values": self._options}
        if not isinstance(hp, kinds.Int | kinds.Float):
            return {"values": sorted(hp.values)}
        number = int if isinstance(hp, kinds.Int) else float
        log = hp.sampling != "linear"
        plain_integers = number is int and hp.step == 1 and not log
        return {
            "min": number(hp.min_value),
            "max": number(hp.max_value),
            "step": None if hp.step is None or plain_integers else number(hp.step),
            "log": log,
            "reverse": hp.sampling == "reverse_log",
        }


@contextmanager
def no_tuners(file_name: str) -> Iterator[None]:
    """A tuner made at import would start a search, and with overwrite=True delete old results."""

    def refuse(*args: Any, **options: Any) -> None:
        raise InputError(
            f"{file_name} makes a keras-tuner tuner when it is imported; move that line and the "
            'search under `if __name__ == "__main__":`. Nothing was deleted'
        )

    with replaced(BaseTuner, "__init__", refuse):
        yield
