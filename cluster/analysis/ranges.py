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
    domain = axis.domain
    bound = _new_bound(axis, upwards)
    if bound is None:
        return None
    if isinstance(domain, Choice):
        return domain.model_copy(update={"values": sorted([*domain.numbers, bound])})
    middle = domain.middle() if domain.size else _tidy(domain.middle(), _edge(axis, upwards))
    low, high = sorted([middle, bound])
    return _with(domain, min=low, max=high)


def from_value(axis: Axis, value: float, upwards: bool) -> Domain | None:
    """The part of the range from this value upwards, or downwards. None if that is all of it."""
    domain, behind = axis.domain, _edge(axis, not upwards)
    if value == behind:
        return None
    if isinstance(domain, Choice):
        kept = [other for other in domain.numbers if other == value or (other > value) == upwards]
        return domain.model_copy(update={"values": kept})
    bound = value if domain.size else _tidy(value, behind)
    return _with(domain, **{"min" if upwards else "max": bound})


def _edge(axis: Axis, upwards: bool) -> float:
    low, high = axis.bounds
    return high if upwards else low


def _new_bound(axis: Axis, upwards: bool) -> float | None:
    """The ideal bound if the parameter may take it, and else one that is nearer to the edge."""
    domain, edge, sign = axis.domain, _edge(axis, upwards), 1 if upwards else -1
    ideal = _ideal_bound(axis, upwards)
    if isinstance(domain, Range) and domain.step:
        nearer = [edge * domain.step**sign if domain.log else edge + sign * domain.step]
    elif edge < 1 and upwards:
        nearer = [0, 1, (edge + 1) / 2]
    else:
        nearer = [0, 1, edge / 2]
    whole = all(isinstance(value, int) for value in domain.representative_values())
    for candidate in (ideal, *nearer):
        value = round(candidate) if whole else _tidy(candidate, edge)
        past_edge = sign * (value - edge)
        if 0 < past_edge <= 1.1 * abs(ideal - edge) and _is_allowed(axis, value):
            return value
    return None


def _ideal_bound(axis: Axis, upwards: bool) -> float:
    """How far to extend the range on its own scale, if the parameter had no limits."""
    domain, edge, sign = axis.domain, _edge(axis, upwards), 1 if upwards else -1
    low, high = axis.bounds
    if isinstance(domain, Choice):  # continue the series of its last two values
        inner = sorted(domain.numbers, reverse=upwards)[1]
        return edge * edge / inner if axis.is_log or low >= 1 else 2 * edge - inner
    if domain.log and domain.step:
        return edge * domain.step ** (sign * 2)
    if domain.log:
        factor = 2 if domain.whole else min(100, max(3, high / low))
        return edge * factor**sign
    step = domain.step or (1 if domain.whole else (high - low) / 2)
    return edge + sign * step * math.ceil((high - low) / 2 / step)


def _tidy(value: float, edge: float) -> float:
    """The value, rounded to as few digits as keep its distance from the edge within 1%."""
    roundings = (float(f"{value:.{digits}g}") for digits in range(3, 18))
    return next(near for near in roundings if abs(near - value) <= 0.01 * abs(value - edge))


def _is_allowed(axis: Axis, value: float) -> bool:
    low, high = axis.bounds
    if axis.is_log and value <= 0:
        return False
    if axis.declared:
        try:
            return axis.declared.clean(value) is not None
        except InputError:
            return False
    # Nothing is known of the user's own, so a count stays positive and a share stays a share.
    is_share = low >= 0 and high <= 1 and not axis.is_log
    if is_share and value >= 1:
        return False
    if low < 0:
        return True
    is_count = isinstance(low, int) and low > 0
    return value >= (1 if is_count else 0)


def without(axis: Axis, bad: list[Any], good: list[Any]) -> Domain | None:
    """The domain, cut back to the nearest good value from the side that the bad ones are on."""
    domain = axis.domain
    if isinstance(domain, Choice):
        if domain.numbers:
            is_above = min(bad) > max(good)
            beyond = [v for v in domain.numbers if not min(good) <= v <= max(good)] or bad
            cut = [v for v in beyond if (v > max(good)) == is_above]
        else:
            cut = bad
        return domain.model_copy(update={"values": [v for v in domain.values if v not in cut]})
    key, value = ("max", max(good)) if min(bad) > max(good) else ("min", min(good))
    return _with(domain, **{key: value if domain.size else float(f"{value:.3g}")})


def _with(domain: Range, **changes: Any) -> Range | None:
    with suppress(ValidationError):  # such as more points than there are whole numbers
        return Range.model_validate(domain.model_dump() | changes)
    return None
