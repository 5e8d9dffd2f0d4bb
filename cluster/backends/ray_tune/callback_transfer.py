"""Carries the user's Tune callbacks to the process that runs Tune, and their state back.

Ray is imported only on use: a caller who has callbacks has loaded it, and no other should.
"""

import pickle
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cluster.errors import StudyError
from trainables.errors import InputError
from trainables.user_code import describe

State = dict[str, bytes]  # a callback's attributes, each pickled on its own


@dataclass(frozen=True)
class PackedCallbacks:
    pickled: bytes
    import_path: list[str]  # the caller's, since a class from a module is pickled by name

    def unpack(self) -> list[Any]:
        sys.path += [folder for folder in self.import_path if folder not in sys.path]
        try:
            return list(pickle.loads(self.pickled))
        except Exception as error:
            why = describe(error, ())
            raise StudyError(f"callbacks: Tune's process cannot load them: {why}") from error


def pack(callbacks: Sequence[object]) -> PackedCallbacks:
    from ray import cloudpickle
    from ray.tune import Callback

    for callback in callbacks:
        if not isinstance(callback, Callback):
            raise InputError(f"callbacks: {callback!r} is not an instance of ray.tune.Callback")
    try:
        pickled = cloudpickle.dumps(list(callbacks))
    except Exception as error:
        raise InputError(
            f"callbacks: they run in another process, but cannot be pickled "
            f"({describe(error, ())}); open files and connections in `setup`"
        ) from error
    return PackedCallbacks(pickled, [str(Path(folder).absolute()) for folder in sys.path])


def state_of(callback: object) -> State:
    from ray import cloudpickle

    state = {}
    for name, value in vars(callback).items():
        with suppress(Exception):  # such as an open file
            state[name] = cloudpickle.dumps(value)
    return state


def restore(callback: object, state: State) -> None:
    for name, pickled in state.items():
        with suppress(Exception):  # such as Tune's own trials, which need its registry
            vars(callback)[name] = pickle.loads(pickled)
