"""Every point of a finite space, by position, without listing them."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from pydantic import BaseModel, JsonValue

from cluster.config.space.conditions import Params, Space
from cluster.config.space.domains import Domain
from trainables.errors import InputError


class Branch(BaseModel):
    """A plain product of axes, under one setting of the parameters that switch others."""

    fixed: dict[str, JsonValue]
    axes: dict[str, Domain]


def axis_size(name: str, domain: Domain) -> int:
    if domain.size is None:
        raise InputError(
            f"space.{name}: a grid needs separate values, but {domain} is continuous; "
            "give it points or step"
        )
    return domain.size


def branches_of(space: Space) -> list[Branch]:
    found = space.branches(lambda name: range(axis_size(name, space.domains[name])))
    return [Branch(fixed=fixed, axes={n: space.domains[n] for n in free}) for fixed, free in found]


class Grid:
    def __init__(self, branches: Sequence[Branch]) -> None:
        self._branches = branches
        sizes = (math.prod(axis_size(*axis) for axis in b.axes.items()) for b in branches)
        self._starts = [0, *accumulate(sizes)]
        self.size = self._starts[-1]
        # Striding by the golden ratio spreads the first points over the whole grid. In listed
        # order a trial cap would see one corner, and ASHA a rising or falling sequence.
        self._stride = self.size * 618_033_988_749_895 // 10**15
        while math.gcd(self._stride, self.size) != 1:
            self._stride += 1

    def point(self, position: int) -> Params:
        index = position * self._stride % self.size
        at = bisect_right(self._starts, index) - 1
        branch, index = self._branches[at], index - self._starts[at]
        point: Params = dict(branch.fixed)
        for name, domain in branch.axes.items():
            index, digit = divmod(index, axis_size(name, domain))
            point[name] = domain.at(digit)
        return point
