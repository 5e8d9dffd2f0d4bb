"""Which parameters are active together."""

from collections.abc import Callable, Iterator, Mapping
from fnmatch import filter as matching
from graphlib import CycleError, TopologicalSorter
from typing import Any

from cluster.space.domains import Domain, identity
from trainables.errors import InputError, suggestion
from trainables.parameters import Parameters, Reader

Params = dict[str, Any]
MOST_BRANCHES = 10_000


class Space:
    """A parameter is active if its `when` holds and the model reads it."""

    def __init__(self, domains: Mapping[str, Domain], parameters: Parameters | None = None) -> None:
        self._parameters = parameters or Parameters()
        self.readers: dict[str, Reader] = {
            name: found.read_when
            for name in domains
            if (found := self._parameters.find(name)) and found.read_when
        }
        needs = {name: self._needs(name, domains) for name in domains}
        try:
            order = list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            circle = error.args[1]
            raise InputError(
                f"space.{circle[0]}: the conditions form a circle ({' -> '.join(circle)})"
            ) from error
        self.domains = dict(domains)
        self._order = order
        # A glob stands for names whose presence matters but whose values do not.
        self._switches = {parent for domain in domains.values() for parent in domain.when}
        self._switches |= {name for reader in self.readers.values() for name in reader.inputs}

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
        patterns = self.readers[name].inputs if name in self.readers else ()
        return [*domains[name].when, *(n for p in patterns for n in matching(domains, p))]

    def depends_on_others(self, name: str) -> bool:
        return any(self.domains[other].size != 1 for other in self._needs(name, self.domains))

    def is_active(self, name: str, chosen: Params) -> bool:
        for parent, values in self.domains[name].when.items():
            if parent not in chosen or identity(chosen[parent]) not in map(identity, values):
                return False
        reader = self.readers.get(name)
        return reader is None or reader.test(self._parameters.with_defaults(chosen))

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
        stack: list[tuple[int, Params]] = [(0, {})]
        seen = 0
        while stack:
            start, chosen = stack.pop()
            for at in range(start, len(self._order)):
                name = self._order[at]
                if not self.is_active(name, chosen):
                    continue
                if name not in self._switches:
                    chosen[name] = None
                    continue
                positions = options(name)
                seen += len(positions) - 1
                if seen >= MOST_BRANCHES:
                    raise InputError(f"space: its conditions make over {MOST_BRANCHES:,} branches")
                domain = self.domains[name]
                stack += [(at + 1, chosen | {name: domain.at(n)}) for n in reversed(positions)]
                break
            else:
                free = [name for name in chosen if name not in self._switches]
                yield {name: chosen[name] for name in chosen if name in self._switches}, free

    def require_reachable(self) -> None:
        """Refuse a parameter that no trial would read."""
        unseen = {name for name, domain in self.domains.items() if domain.when} | set(self.readers)
        for fixed, free in self.branches(self._telling_positions) if unseen else ():
            unseen -= {*fixed, *free}
            if not unseen:
                return
        for name in (name for name in self._order if name in unseen):
            reader = self.readers.get(name)
            why = f"it is read only when {reader.text}" if reader else "its when never holds"
            raise InputError(f"space.{name}: no trial would use it, since {why}; remove it")

    def _telling_positions(self, name: str) -> list[int]:
        domain = self.domains[name]
        named = [value for other in self.domains.values() for value in other.when.get(name, [])]
        return sorted({domain.index(value) or 0 for value in [*named, *domain.landmarks()]})
