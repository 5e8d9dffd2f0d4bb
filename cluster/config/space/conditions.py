"""Which parameters are active together."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import filter as matching
from graphlib import CycleError, TopologicalSorter
from typing import Any

from cluster.config.space.domains import Domain, identity
from trainables.errors import InputError, suggestion
from trainables.models.parameters import Condition, Parameters

Params = dict[str, Any]
MOST_BRANCHES = 10_000


class Space:
    """A parameter is active if its `when` holds and the model reads it."""

    def __init__(self, domains: Mapping[str, Domain], parameters: Parameters | None = None) -> None:
        self.parameters = parameters or Parameters()
        self.conditions: dict[str, Condition] = {
            name: found.read_when
            for name in domains
            if (found := self.parameters.find(name)) and found.read_when
        }
        needs = {name: self._needs(name, domains) for name in domains}
        try:
            order = list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            circle = error.args[1]
            raise InputError(
                f"space.{circle[0]}: the conditions form a circle ({' -> '.join(circle)})"
            ) from error
        for name, reader in self.conditions.items():
            for other in (other for other in reader.optional_inputs if other in domains):
                with suppress(CycleError):
                    more = needs | {name: [*needs[name], other]}
                    order, needs = list(TopologicalSorter(more).static_order()), more
        self.domains = dict(domains)
        self._parents = needs
        self._order = order
        # A glob stands for names whose presence matters but whose values do not.
        self._switches = {parent for domain in domains.values() for parent in domain.when}
        for reader in self.conditions.values():
            self._switches |= {*reader.inputs, *reader.optional_inputs}

    def extended(self, declared: Mapping[str, Domain]) -> "Space":
        """With the parameters that a builder has been found to ask for since."""
        return Space({**declared, **self.domains}, self.parameters)

    def _needs(self, name: str, domains: Mapping[str, Domain]) -> list[str]:
        for parent, values in domains[name].when.items():
            if parent not in domains:
                hint = suggestion(parent, domains)
                raise InputError(f"space.{name}.when: {parent} is not in the space; {hint}")
            if strays := [value for value in values if not domains[parent].holds(value)]:
                raise InputError(
                    f"space.{name}.when: {parent} is never {strays[0]}; it takes {domains[parent]}"
                )
            if domains[parent].size is None:
                raise InputError(f"space.{name}.when: {parent} is continuous; give it a step")
        patterns = self.conditions[name].inputs if name in self.conditions else ()
        return [*domains[name].when, *(n for p in patterns for n in matching(domains, p))]

    def depends_on_others(self, name: str) -> bool:
        return any(self.domains[other].size != 1 for other in self._parents[name])

    def is_active(self, name: str, chosen: Params) -> bool:
        for parent, values in self.domains[name].when.items():
            if parent not in chosen or identity(chosen[parent]) not in map(identity, values):
                return False
        reader = self.conditions.get(name)
        return reader is None or reader.test(self.parameters.with_defaults(chosen))

    def choose(self, pick: Callable[[str], Any]) -> Params:
        """Pick a value for each active parameter, parents first."""
        chosen: Params = {}
        for name in self._order:
            if self.is_active(name, chosen):
                chosen[name] = pick(name)
        return {name: chosen[name] for name in self.domains if name in chosen}

    def branches(
        self, options: Callable[[str], range | list[int]]
    ) -> Iterator[tuple[Params, list[str]]]:
        """For each setting of the parameters that switch others: it, and the other active names.

        `options` gives the positions in a switch's domain that are to be tried.
        """
        return self._branches(self._switches, options, lambda name, at: self.domains[name].at(at))

    def _branches(
        self,
        switches: set[str],
        options: Callable[[str], Sequence[Any]],
        value_of: Callable[[str, Any], Any],
    ) -> Iterator[tuple[Params, list[str]]]:
        stack: list[tuple[int, Params]] = [(0, {})]
        seen = 0
        while stack:
            start, chosen = stack.pop()
            for at in range(start, len(self._order)):
                name = self._order[at]
                if not self.is_active(name, chosen):
                    continue
                if name not in switches:
                    chosen[name] = None
                    continue
                tried = options(name)
                seen += len(tried) - 1
                if seen >= MOST_BRANCHES:
                    raise InputError(f"space: its conditions make over {MOST_BRANCHES:,} branches")
                stack += [(at + 1, chosen | {name: value_of(name, n)}) for n in reversed(tried)]
                break
            else:
                free = [name for name in chosen if name not in switches]
                yield {name: chosen[name] for name in chosen if name in switches}, free

    def require_reachable(self) -> None:
        """Refuse a parameter that no trial would read, or whose value no trial would get."""
        for name in self.domains:
            if (found := self.parameters.find(name)) and found.void_when:
                self._require_effect(name, found.void_when)
        unseen = {name for name, domain in self.domains.items() if domain.when} | set(
            self.conditions
        )
        for fixed, free in self._telling_branches(self._switches) if unseen else ():
            unseen -= {*fixed, *free}
            if not unseen:
                return
        for name in (name for name in self._order if name in unseen):
            reader = self.conditions.get(name)
            why = f"it is read only when {reader.text}" if reader else "its when never holds"
            raise InputError(f"space.{name}: no trial would use it, since {why}; remove it")

    def _require_effect(self, name: str, void: Condition) -> None:
        branches = self._telling_branches({*self._switches, name, *void.inputs})
        values = (self.parameters.with_defaults(fixed) for fixed, _ in branches if name in fixed)
        first = next(values, None)
        if first and void.test(first) and all(map(void.test, values)):
            raise InputError(f"space.{name}: {void.text}")

    def _telling_branches(self, switches: set[str]) -> Iterator[tuple[Params, list[str]]]:
        return self._branches(switches, self._telling_values, lambda name, value: value)

    def _telling_values(self, name: str) -> list[Any]:
        domain = self.domains[name]
        if domain.size is None:
            return domain.landmarks()
        named = [value for other in self.domains.values() for value in other.when.get(name, [])]
        positions = {domain.index(value) or 0 for value in [*named, *domain.landmarks()]}
        return [domain.at(position) for position in sorted(positions)]
