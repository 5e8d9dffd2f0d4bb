"""The points to try first: the config's own, and the best of an earlier study."""

from typing import Any

from cluster.config.schema import Config
from cluster.config.space import builtin
from cluster.config.space.conditions import Params, Space
from cluster.config.space.domains import Domain, Range
from cluster.store.directory import Store
from trainables.errors import InputError, suggestion

_WARM_TRIALS = 5


def given_points(config: Config, space: Space) -> list[Params]:
    points = []
    for index, given in enumerate(config.search.initial):
        point = {}
        for name, value in given.items():
            with builtin.errors_prefixed(f"search.initial.{index}.{name}"):
                if name not in space.domains:
                    raise InputError(f"it is not in the space; {suggestion(name, space.domains)}")
                point[name] = builtin.clean(space.parameters, name, value)
                if not (domain := space.domains[name]).holds(point[name]):
                    raise InputError(f"{value} is outside {domain}")
                point[name] = _nearest(domain, point[name])
        for name in point.keys() - _active(space, point).keys():
            raise InputError(f"search.initial.{index}.{name}: its condition is not met here")
        points.append(point)
    return points


def warm_points(location: str, space: Space, trials: int) -> list[Params]:
    """The old leaders, moved into this space. They leave half the trials for new points."""
    with builtin.errors_prefixed("search.warm_start"):
        store = Store(location)
        run = store.require_run()
        order = run.ranking.best_first(store.trials(run.since).values())
        leaders = [trial for trial in order if trial.has_score]
        points = []
        for trial in leaders[: min(_WARM_TRIALS, max(1, trials // 2))]:
            moved = {
                name: _nearest(domain, trial.params[name])
                for name, domain in space.domains.items()
                if name in trial.params and _is_movable(domain, trial.params[name])
            }
            points += [_active(space, moved)] if moved else []
        if not points:
            raise InputError(f"{location} has no scored trial with a parameter of this space")
    return points


def _active(space: Space, point: Params) -> Params:
    """The values that a trial could read, with the other parameters at one end or the other."""

    def completed(end: int) -> Params:
        return space.choose(
            lambda name: point.get(name, space.domains[name].representative_values()[end])
        )

    readable = completed(0) | completed(-1)
    return {name: value for name, value in point.items() if name in readable}


def _is_movable(domain: Domain, value: Any) -> bool:
    return domain.holds(value) or (isinstance(domain, Range) and type(value) in (int, float))


def _nearest(domain: Domain, value: Any) -> Any:
    return (
        domain.nearest(value) if isinstance(domain, Range) else domain.at(domain.index(value) or 0)
    )
