"""Changes to the space that let the winner fit more, or make it fit less."""

import re
from collections.abc import Iterator
from typing import Any

from cluster.analysis import ranges
from cluster.analysis.diagnoses.remedies import can_add, replacing, winning_value
from cluster.analysis.evidence import Axis, Evidence
from cluster.config.space.domains import Choice, Domain

# The user's own parameters are known only by their names.
_LOWERS_CAPACITY = re.compile(r"drop|decay$|^wd$|^l[12]($|_)|regulari[sz]|smoothing|cutout|augment")
_RAISES_CAPACITY = re.compile(r"unit|neuron|filter|channel|width|depth|layers|blocks|hidden")
# Of those, the ones that take any value, so that a fixed one can be varied without seeing the code.
_DROPOUT = re.compile(r"drop")
_PENALTY = re.compile(r"weight_?decay$|^wd$|^l[12]($|_)")
_WIDTH = re.compile(r"unit|neuron|filters|width")
_MOST_DROPOUT = 0.7


def move_capacity(evidence: Evidence, wanted: int) -> tuple[str, dict[str, Domain]]:
    """Advice, and changes to the space, that raise (1) or lower (-1) the winner's capacity."""
    _, winner = evidence.winner
    moves, extended, shifted = [], {}, {}
    for axis in evidence.parameters:
        direction = wanted * _capacity_of(axis)
        if direction == 0 or axis.domain.size == 1 or not axis.covers(winner):
            continue
        value, upwards = winner.params[axis.name], direction > 0
        if not axis.is_numeric:
            opposite = not upwards
            if value == opposite:  # a flag that is set the wrong way
                moves.append(f"turn {axis.name} {'on' if upwards else 'off'}")
            continue
        low, high = axis.bounds
        wider = ranges.extended(axis, upwards)
        if wider or value != (high if upwards else low):
            moves.append(f"{'raise' if upwards else 'lower'} {axis.name} from {value:.3g}")
        # If the winner is in the other half of the range, the range is not what limits it.
        if abs(axis.place(value) - upwards) > 0.5:
            longer_list = wider if isinstance(axis.domain, Choice) else None  # keeps the winner
            cut = ranges.from_value(axis, value, upwards)
            may_cut = cut and evidence.early_ranks.may_cut(axis, cut)
            if moved := cut if may_cut else longer_list:
                shifted[axis.name] = moved
        elif wider:
            extended[axis.name] = evidence.early_ranks.spare(axis.name, wider)
    # The search has already preferred the winner to those values, so they are not enough.
    added = {} if extended else _newly_searched(evidence, wanted)
    advice = [f"Of the searched parameters, {', or '.join(moves)}."] if moves else []
    if added:
        entries = " and ".join(f"{name} over {domain}" for name, domain in added.items())
        advice.append(f"Search {entries}.")
    elif not moves:
        advice.append(_BY_HAND[wanted])
    if wanted < 0:
        advice.append("More images would help too, and so would mirroring if they allow it.")
    return " ".join(advice), (extended or shifted) | added


_BY_HAND = {
    1: "Make the model wider or deeper, or regularise it less.",
    -1: "Add dropout, weight decay or augmentation, or make the model smaller.",
}


def _capacity_of(axis: Axis) -> int:
    """1 if raising the parameter lets the model fit more, -1 if less, and 0 if neither."""
    if axis.declared:
        return axis.declared.capacity
    name = axis.name.lower()
    if _LOWERS_CAPACITY.search(name):
        return -1
    return 1 if _RAISES_CAPACITY.search(name) else 0


def _newly_searched(evidence: Evidence, wanted: int) -> dict[str, Domain]:
    """Parameters that had one value. Each keeps it among its choices, so no change can do harm."""
    found: dict[str, Domain] = {}
    for name, value in _fixed_numbers(evidence):
        others = _larger(name, value) if wanted > 0 else _smaller(evidence, name, value)
        if others and len(found) < 3:  # each one multiplies the size of a grid
            found[name] = replacing(evidence, name, sorted({value, *others}))
    return found


def _fixed_numbers(evidence: Evidence) -> Iterator[tuple[str, Any]]:
    sizes = {axis.name: axis.domain.size for axis in evidence.parameters}
    model = evidence.task.built_in
    usual = [model.size_parameter] if model and model.size_parameter else []
    usual += ["dropout", "shift"]
    unset = [name for name in usual if name not in sizes and can_add(evidence, name)]
    for name in [*unset, *(name for name, size in sizes.items() if size == 1)]:
        if type(value := winning_value(evidence, name)) in (int, float):
            yield name, value


def _is_width(name: str, value: Any) -> bool:
    return isinstance(value, int) and value >= 2 and _WIDTH.search(name.lower()) is not None


def _larger(name: str, value: Any) -> list[Any]:
    if _is_width(name, value):
        return [2 * value, 4 * value]
    if _DROPOUT.search(name.lower()) and 0 < value < 1:
        return [0.0, value / 2]
    return [value / 10] if _PENALTY.search(name.lower()) and value > 0 else []


def _smaller(evidence: Evidence, name: str, value: Any) -> list[Any]:
    if _DROPOUT.search(name.lower()) and 0 <= value < 1:
        return [rate for rate in (value + 0.2, value + 0.4) if rate <= _MOST_DROPOUT + 1e-9]
    if _PENALTY.search(name.lower()):
        return [3 * value, 10 * value] if value else [1e-4, 1e-3]
    # A small move keeps any image's class. A mirror image does not: think of digits or letters.
    if name == "shift" and can_add(evidence, name) and (shape := evidence.run.shape):
        side = min(shape.image[:2])
        return sorted({n for n in (side // 16, side // 8, side // 6) if n > value})[:2]
    is_set = name in evidence.run.config.space
    return [value // 2] if is_set and _is_width(name, value) else []
