"""Tells a bad worker from a bad trial, by trying the trial elsewhere.

A *place* is what workers that fail alike share: a machine, or one of its GPUs.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from cluster.search.dispatcher import RETRIES

_STRIKES = 2  # trials that failed at a place and then trained elsewhere
_MOST_OPEN_FAULTS = 3  # then a place gets no trial until one of them has been tried elsewhere
_ABSENT_SECONDS = 30
_UNSEEN = "unseen"  # stands for the places that exist but have not spoken: slow to start, or idle
_UNSEEN_SECONDS = 90  # after a fault; then they are taken to be out of reach
_STRANDED_SECONDS = 1800


@dataclass
class _Place:
    heard: float
    is_sound: bool = False  # it has finished an epoch since its last fault
    # Since it last finished an epoch:
    open_faults: set[int] = field(default_factory=set)
    strikes: set[int] = field(default_factory=set)
    last_fault: str = ""


class Blame:
    def __init__(self, clock: Callable[[], float], places: int = 1) -> None:
        self.expected_places = places  # there are at least so many
        self.aside: dict[str, str] = {}  # each place that gets no more trials, and why
        self._clock = clock
        self._places: dict[str, _Place] = {}
        self._training: dict[int, str] = {}
        self._faults: dict[int, list[str]] = defaultdict(list)  # in each trial's current epoch
        self._last_fault: dict[int, str] = {}
        self._faulted_at = -math.inf

    def hear_from(self, place: str) -> None:
        self._places.setdefault(place, _Place(0)).heard = self._clock()

    def started(self, trial: int, place: str) -> None:
        self.hear_from(place)
        self._training[trial] = place

    def left(self, trial: int) -> None:
        if place := self._training.pop(trial, None):
            self.hear_from(place)

    def trained(self, trial: int) -> None:
        """It has finished an epoch, so its earlier faults were their places'."""
        if here := self._training.get(trial):
            self._places[here] = _Place(self._clock(), is_sound=True)
        for name in self._faults.pop(trial, []):
            if trial in (place := self._places[name]).open_faults:
                place.open_faults.remove(trial)
                place.strikes.add(trial)
                if len(place.strikes) >= _STRIKES and name not in self.aside:
                    self.aside[name] = (
                        f"{_STRIKES} trials failed there and then trained elsewhere; "
                        f"the last fault was: {place.last_fault}"
                    )

    def faulted(self, trial: int, fault: str) -> bool:
        """Returns whether the fault may be the place's, and another place can show that."""
        if (name := self._training.get(trial)) is None:
            return False
        place, faults = self._places[name], self._faults[trial]
        is_repeat = bool(faults) and self._last_fault[trial] == fault
        is_confirmed = (is_repeat and place.is_sound) or len(faults) >= RETRIES
        self._last_fault[trial], self._faulted_at = fault, self._clock()
        place.is_sound, place.last_fault = False, fault
        place.open_faults.add(trial)
        faults.append(name)
        return not is_confirmed and bool(self._usable() - set(faults))

    def ended(self, trial: int) -> None:
        for name in self._faults.pop(trial, []):
            self._places[name].open_faults.discard(trial)

    def set_aside(self, place: str, why: str) -> bool:
        """False if no other place could carry on."""
        self._faulted_at = self._clock()
        if not self._usable() - {place}:
            return False
        self.aside.setdefault(place, why)
        return True

    def is_stranded(self) -> bool:
        """Whether only places that are set aside are left, and have been for long."""
        others = (place.heard for name, place in self._places.items() if name not in self.aside)
        silence = self._clock() - max(others, default=-math.inf)
        return not self._usable() and silence > _STRANDED_SECONDS

    def benched(self) -> set[str]:
        """The places that get no trial now."""
        doubted = {n for n, p in self._places.items() if len(p.open_faults) >= _MOST_OPEN_FAULTS}
        return self.aside.keys() | (doubted if self._usable() - doubted else set())

    def avoided_by(self, trial: int) -> set[str]:
        """Where it has faulted, for as long as there is another place to try it.

        After two faults it leaves their machines, since all of a machine's GPUs may be bad.
        """
        if not (faulted := set(self._faults.get(trial, ()))):
            return set()
        open_places = self._usable() - self.benched()
        machines = set(map(_machine_of, faulted))
        nearby = {name for name in self._places if _machine_of(name) in machines}
        if len(faulted) > 1 and open_places - nearby - {_UNSEEN}:
            return nearby
        return faulted if open_places - faulted else set()

    def unwanted_at(self, place: str) -> set[int]:
        return {trial for trial in self._faults if place in self.avoided_by(trial)}

    def may_block(self, trial: int, place: str) -> bool:
        """Whether a trial that waits for another place may keep this one idle meanwhile.

        It gives way to an older one, or two trials could each block what the other waits for.
        """
        waiting = self._faults.keys() - self._training.keys()
        older = (number for number in waiting if number < trial)
        return trial in waiting and all(place in self.avoided_by(n) for n in (trial, *older))

    def _usable(self) -> set[str]:
        since = self._clock() - _ABSENT_SECONDS
        heard = {name for name, place in self._places.items() if place.heard >= since}
        usable = heard.union(self._training.values()) - self.aside.keys()
        has_unseen = len(usable) + len(self.aside) < self.expected_places
        if has_unseen and self._clock() - self._faulted_at < _UNSEEN_SECONDS:
            usable.add(_UNSEEN)
        return usable


def _machine_of(place: str) -> str:
    return place.partition(", GPU ")[0]
