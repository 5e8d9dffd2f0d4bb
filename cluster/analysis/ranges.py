"""Wider and narrower versions of a parameter's range."""

import math
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from cluster.analysis.evidence import Axis
from cluster.config.space.domains import Choice, Domain, Range
from trainables.errors import InputError


def extended(axis: Axis, upwards: bool) -> Domain | None:
    """The better half of the range, and more beyond it. None if nothing lies beyond."""
    (low, high), domain = axis.bounds, axis.domain
    edge, sign = (high, 1) if upwards else (low, -1)
    if isinstance(domain, Choice):
        inner = sorted(domain.numbers, reverse=upwards)[1]
        beyond = edge * edge / inner if axis.is_log or low >= 1 else 2 * edge - inner
    elif domain.log and domain.step:
        beyond = edge * domain.step ** (sign * 2)
    elif domain.log:
        beyond = edge * (2 if domain.whole else min(100, max(3, high / low))) ** sign
    else:
        step = domain.step or (1 if domain.whole else (high - low) / 2)
        beyond = edge + sign * step * math.ceil((high - low) / 2 / step)
    whole = all(isinstance(value, int) for value in domain.landmarks())
    # Back off towards the edge until the value is one that the parameter may take.
    if isinstance(domain, Range) and domain.step:
        nearer = [edge * domain.step**sign if domain.log else edge + sign * domain.step]
    else:
        nearer = [0, 1, (edge + 1) / 2] if edge < 1 and upwards else [0, 1, edge / 2]
    for value in (beyond, *nearer):
        value = round(value) if whole else _tidy(value, edge)
        if 0 < sign * (value - edge) <= 1.1 * abs(beyond - edge) and _is_allowed(axis, value):
            if isinstance(domain, Choice):
                return domain.model_copy(update={"values": sorted([*domain.numbers, value])})
            middle = domain.middle() if domain.size else _tidy(domain.middle(), edge)
            ends = sorted([middle, value])
            return _with(domain, min=ends[0], max=ends[1])
    return None


def _tidy(value: float, edge: float) -> float:
    """With as few digits as leave its distance from the edge about the same."""
    roundings = (float(f"{value:.{digits}g}") for digits in range(3, 18))
    return next(near for near in roundings if abs(near - value) <= 0.01 * abs(value - edge))


def _is_allowed(axis: Axis, value: float) -> bool:
    low, high = axis.bounds
    if axis.is_log and value <= 0:
        return False
    if axis.declared:
        with suppress(InputError):
            return axis.declared.clean(value) is not None
        return False
    # Nothing is known of the user's own, so a count stays positive and a share stays a share.
    is_share = low >= 0 and high <= 1 and not axis.is_log
    floor = -math.inf if low < 0 else 1 if isinstance(low, int) and low else 0
    return value >= floor and (value < 1 or not is_share)


def without(axis: Axis, bad: list[Any], good: list[Any]) -> Domain | None:
    """Cut back to the nearest good value, from the side that the bad ones are on."""
    domain = axis.domain
    if isinstance(domain, Choice):
        beyond = [v for v in domain.numbers if not min(good) <= v <= max(good)] or bad
        is_above = bool(domain.numbers) and min(bad) > max(good)
        cut = [v for v in beyond if not domain.numbers or (v > max(good)) == is_above]
        return domain.model_copy(update={"values": [v for v in domain.values if v not in cut]})
    key, value = ("max", max(good)) if min(bad) > max(good) else ("min", min(good))
    return _with(domain, **{key: value if domain.size else float(f"{value:.3g}")})


def _with(domain: Range, **changes: Any) -> Range | None:
    with suppress(ValidationError):  # such as more points than there are whole numbers
        return Range.model_validate(domain.model_dump() | changes)
    return None
