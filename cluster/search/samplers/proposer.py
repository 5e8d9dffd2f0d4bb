"""What every sampler gets: initial points, whole points, no repeats, and the grid in the end."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from cluster.config.space.conditions import Params
from cluster.config.space.domains import identity
from cluster.config.space.grid import Grid, branches_of
from cluster.search.samplers.random import draw
from cluster.search.samplers.sampler import Sampler
from cluster.store.records import Run, Trial

_REDRAWS = 50


class Proposer:
    """Turns a sampler's suggestions into new trials.

    A choice depends on the seed, the trial's number and what has been told, so a proposer that is
    told a stored study carries on where the last one left off.
    """

    def __init__(self, run: Run, sampler: Sampler, declares_parameters: bool = False) -> None:
        """With `declares_parameters`, a builder decides which of the proposed values it reads."""
        self._run, self._sampler = run, sampler
        self._declares_parameters = declares_parameters
        self._proposals: dict[int, Params] = {}
        # For each set of names, the combinations of their values that trials have had.
        self._tried: dict[tuple[str, ...], set[tuple[str, ...]]] = defaultdict(set)
        self._initial = iter(run.initial)
        self._grid_points = self._grid()

    def new_trial(self, number: int, cohort: int) -> Trial | None:
        """A trial with parameters that no other has had, or None if the space is used up.

        All trials train from the study's seed, so a repeated point would only repeat its curve.
        """
        for params in self._candidates(number):
            if not self._was_tried(params):
                proposal = params if self._declares_parameters else None
                return Trial(number=number, cohort=cohort, params=params, proposal=proposal)
        return None

    def tell(self, trial: Trial) -> None:
        self._proposals[trial.number] = trial.proposal or trial.params
        self._remember(trial.params if trial.proposal is None else trial.proposal)
        if trial.epochs:  # until then, a builder may not have read all that it would
            self._remember(trial.params)
        if not trial.declared.keys() <= self._sampler.space.domains.keys():
            self._sampler.space = self._sampler.space.extended(trial.declared)
        self._sampler.tell(trial)

    def _candidates(self, number: int) -> Iterator[Params]:
        for given in self._initial:
            if not self._was_proposed_with(given):
                yield self._complete(number, given)
        suggested = self._sampler.ask(number)
        if suggested is not None:
            yield self._complete(number, suggested)
            for redraw in range(_REDRAWS):
                yield self._complete(number, {}, redraw)
        # `yield from` would close the shared iterator when this one is dropped.
        for point in self._grid_points:  # noqa: UP028
            yield point

    def _complete(self, number: int, given: Params, redraw: int = 0) -> Params:
        """Draw the active parameters that are not given, and drop the inactive ones that are."""
        space = self._sampler.space

        def pick(name: str) -> Any:
            if name in given:
                return given[name]
            return draw(self._run.config.seed, number, name, space.domains[name], redraw)

        return space.choose(pick)

    def _remember(self, params: Params) -> None:
        names = tuple(sorted(params))
        self._tried[names].add(_values(params, names))

    def _was_tried(self, params: Params) -> bool:
        # A builder reads some of what is proposed, and those it reads decide the rest.
        return any(
            all(name in params for name in names) and _values(params, names) in tried
            for names, tried in self._tried.items()
        )

    def _was_proposed_with(self, given: Params) -> bool:
        wanted = _pairs(given)
        return any(wanted <= _pairs(proposal) for proposal in self._proposals.values())

    def _grid(self) -> Iterator[Params]:
        """Every point of a finite space, and none of any other."""
        findings, space = self._run.findings, self._sampler.space
        branches = findings.branches
        if branches is None and not findings.declared:
            is_finite = all(domain.size for domain in space.domains.values())
            if is_finite or self._run.config.search.sampler == "grid":
                branches = branches_of(space)
        if branches:
            grid = Grid(branches)
            yield from map(grid.point, range(grid.size))


def _values(params: Params, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(identity(params[name]) for name in names)


def _pairs(params: Params) -> set[tuple[str, str]]:
    return {(name, identity(value)) for name, value in params.items()}
