"""Holds a user's sampler to the interface."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cluster.config.schema import Config
from cluster.config.space.conditions import Params, Space
from cluster.config.space.domains import Range
from cluster.search.samplers.sampler import Sampler
from cluster.search.user_class import UserClass
from cluster.store.records import Trial
from trainables.errors import InputError, suggestion


class CheckedSampler(Sampler):
    """Passes each call on, and turns an exception or a bad answer into one line."""

    def __init__(self, user_class: UserClass, config: Config, space: Space) -> None:
        super().__init__(config, space)
        self._calling = user_class.calling
        with self._calling("__init__"):
            self._sampler: Sampler = user_class.loaded(config, space)

    def ask(self, number: int) -> Params | None:
        with self._calling("ask"):
            self._sampler.space = self.space
            answer: object = self._sampler.ask(number)
            if answer is None:
                return None
            if not isinstance(answer, Mapping):
                raise InputError(f"it returned {answer!r}; return a dict of parameters, or None")
            return {name: self._checked(name, value) for name, value in answer.items()}

    def tell(self, trial: Trial) -> None:
        with self._calling("tell"):
            self._sampler.space = self.space
            # A copy, since a sampler may well edit the best trial's values to make its next.
            self._sampler.tell(trial.but(params=dict(trial.params)))

    def _checked(self, name: str, value: Any) -> Any:
        """The value as the space spells it, such as 32 for 32.0 or for a NumPy integer."""
        if name not in self.space.domains:
            hint = suggestion(str(name), self.space.domains)
            raise InputError(f"{name} is not in the space; {hint}")
        domain = self.space.domains[name]
        if isinstance(value, np.generic):
            value = value.item()
        if not domain.holds(value):
            raise InputError(f"{name} is {value!r}, but the space has {domain}")
        if isinstance(domain, Range):
            return domain.nearest(value)
        return domain.at(domain.index(value) or 0)
