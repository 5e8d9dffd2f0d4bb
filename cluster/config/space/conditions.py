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
    """The parameters' domains, and the conditions between them.

    A parameter is *active* if its `when` holds and the model reads it. Its *parents* are the
    parameters that decide this. A *switch* is a parent whose value matters, and a *branch* is one
    setting of all the switches.
    """

    def __init__(self, domains: Mapping[str, Domain], parameters: Parameters | None = None) -> None:
        self.parameters = parameters or Parameters()
        self.conditions: dict[str, Condition] = {
            name: found.read_when
            for name in domains
            if (found := self.parameters.find(name)) and found.read_when
        }
        parents = {name: self._parents_of(name, domains) for name in domains}
        try:
            order = list(TopologicalSorter(parents).static_order())
        except CycleError as error:
            circle = error.args[1]
            raise InputError(
                f"space.{circle[0]}: the conditions form a circle ({' -> '.join(circle)})"
            ) from error
        for name, condition in self.conditions.items():
            for other in condition.optional_inputs:
                if other not in domains:
                    continue
                with_other = parents | {name: [*parents[name], other]}
                with suppress(CycleError):  # an optional parent is left out if it forms a circle
                    order = list(TopologicalSorter(with_other).static_order())
                    parents = with_other
        self.domains = dict(domains)
        self._parents = parents
        self._order = order
        # Globs such as width_* are not expanded: only the presence of those names matters.
        self._switches = {parent for domain in domains.values() for parent in domain.when}
        for condition in self.conditions.values():
            self._switches |= {*condition.inputs, *condition.optional_inputs}

    def extended(self, declared: Mapping[str, Domain]) -> Space:
        """This space plus the parameters that a builder has declared. The config's domains win."""
        return Space({**declared, **self.domains}, self.parameters)

    def _parents_of(self, name: str, domains: Mapping[str, Domain]) -> list[str]:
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
        inputs = [other for pattern in patterns for other in matching(domains, pattern)]
        return [*domains[name].when, *inputs]

    def depends_on_others(self, name: str) -> bool:
        return any(self.domains[other].size != 1 for other in self._parents[name])

    def is_active(self, name: str, chosen: Params) -> bool:
        for parent, values in self.domains[name].when.items():
            if parent not in chosen or identity(chosen[parent]) not in map(identity, values):
                return False
        condition = self.conditions.get(name)
        return condition is None or condition.test(self.parameters.with_defaults(chosen))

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
        """Yield each branch as the switches' values, and the names of the other active parameters.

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
            if (found := self.parameters.find(name)) and found.no_effect_when:
                self._require_effect(name, found.no_effect_when)
        unreached = {name for name, domain in self.domains.items() if domain.when}
        unreached.update(self.conditions)
        if not unreached:
            return
        for fixed, free in self._representative_branches(self._switches):
            unreached -= {*fixed, *free}
            if not unreached:
                return
        name = next(name for name in self._order if name in unreached)
        condition = self.conditions.get(name)
        why = f"it is read only when {condition.text}" if condition else "its when never holds"
        raise InputError(f"space.{name}: no trial would use it, since {why}; remove it")

    def _require_effect(self, name: str, void: Condition) -> None:
        """Refuse a parameter for which `void` holds in every branch where it is active."""
        branches = self._representative_branches({*self._switches, name, *void.inputs})
        values = (self.parameters.with_defaults(fixed) for fixed, _ in branches if name in fixed)
        first = next(values, None)
        if first and void.test(first) and all(map(void.test, values)):
            raise InputError(f"space.{name}: {void.text}")

    def _representative_branches(self, switches: set[str]) -> Iterator[tuple[Params, list[str]]]:
        return self._branches(switches, self._representative_values, lambda name, value: value)

    def _representative_values(self, name: str) -> list[Any]:
        """Enough values to try every condition: typical ones, and any that a `when` names."""
        domain = self.domains[name]
        if domain.size is None:
            return domain.representative_values()
        named = [value for other in self.domains.values() for value in other.when.get(name, [])]
        positions = {
            domain.index(value) or 0 for value in [*named, *domain.representative_values()]
        }
        return [domain.at(position) for position in sorted(positions)]
