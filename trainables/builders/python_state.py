"""Saves and restores the Python state of a user's callbacks and `fit`, as JSON and arrays.

Nothing is pickled. State is restored into the objects that running `fit` again has made, so it
works for any class. Where that cannot give the same state, NotResumableError says why.
"""

import hashlib
import inspect
import io
import random
import sys
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import keras
import numpy as np

from trainables.errors import NotResumableError
from trainables.training import weights

Node = Any  # a JSON scalar, or a dict with a "kind"

_SEQUENCES: dict[str, Any] = {"list": list, "deque": deque, "set": set, "tuple": tuple}
_ONLY_WRITE = (
    keras.callbacks.CSVLogger,
    keras.callbacks.ProgbarLogger,
    keras.callbacks.RemoteMonitor,
    keras.callbacks.TensorBoard,
)
_SET_FOR_EACH_FIT = ("_model", "params", "filepath")  # of a callback
_MOST_STORED = 1_000_000  # elements of one array, unless a weight is larger still


@dataclass(frozen=True)
class Scope:
    """What counts as state, and what is saved elsewhere or made again."""

    user_files: Collection[Path]
    model: keras.Model
    data: Sequence[np.ndarray[Any, Any]]

    def is_users(self, file: str | None) -> bool:
        return file is not None and Path(file) in self.user_files

    def members(self, value: Any) -> dict[str, Any] | None:
        """The parts of an object that may hold state; None for a library's, which is left alone."""
        if isinstance(value, MethodType):
            return {"__self__": value.__self__, "__func__": value.__func__}
        if isinstance(value, partial):
            return {"func": value.func, "args": value.args, "keywords": value.keywords}
        if isinstance(value, CellType):
            return {} if value == CellType() else {"cell_contents": value.cell_contents}
        if isinstance(value, FunctionType):
            if not self.is_users(value.__code__.co_filename):
                return None
            names = ("__closure__", "__defaults__", "__globals__")
            return {name: getattr(value, name) for name in names}
        if isinstance(value, type):
            return _public(vars(value)) if self._is_users_class(value) else None
        if isinstance(value, keras.callbacks.Callback) and not isinstance(value, _ONLY_WRITE):
            own = {k: v for k, v in vars(value).items() if k not in _SET_FOR_EACH_FIT}
            return own | {"__class__": type(value)}
        if isinstance(value, SimpleNamespace) or self._is_users_class(type(value)):
            return getattr(value, "__dict__", {}) | {"__class__": type(value)}
        return None

    def _is_users_class(self, kind: type) -> bool:
        methods = (member for member in vars(kind).values() if isinstance(member, FunctionType))
        files = [method.__code__.co_filename for method in methods]
        module = sys.modules.get(kind.__module__)
        return any(map(self.is_users, [*files, getattr(module, "__file__", None)]))


def _public(namespace: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in namespace.items() if not name.startswith("__")}


def _variables_of(value: Any) -> list[Any] | None:
    if isinstance(value, keras.random.SeedGenerator):
        return [value.state]
    if isinstance(value, keras.Layer | keras.Metric | keras.Optimizer):
        return list(value.variables)
    is_variable = not isinstance(value, type) and hasattr(type(value), "assign_add")
    return [value] if is_variable else None  # Keras's or TensorFlow's


def _generator_state(value: Any) -> Any:
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, np.random.RandomState):
        return value.get_state()
    return value.getstate() if isinstance(value, random.Random) else None


def _set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.setstate(state)


def digest(array: Any) -> str:
    """Of a sample, since the array may be the whole data set."""
    array = np.asarray(array)
    sample = array.flat[:: max(1, array.size // 4099)]
    content = repr(sample.tolist()).encode() if array.dtype.hasobject else sample.tobytes()
    return f"{array.shape} {hashlib.sha256(content).hexdigest()}"


class Saver:
    """Describes values as nodes. The arrays that they refer to are added to `arrays`."""

    def __init__(self, scope: Scope, arrays: weights.Arrays) -> None:
        self._scope, self._arrays = scope, arrays
        model = scope.model
        optimizer = getattr(model, "optimizer", None)
        elsewhere = [*model.variables, *getattr(optimizer, "variables", [])]
        self._saved_elsewhere = set(map(id, elsewhere))
        self._most = max([_MOST_STORED, *(np.prod(weight.shape) for weight in model.weights)])
        self._seen: dict[int, tuple[int, Any]] = {}

    def node(self, value: Any) -> Node:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) in self._seen:
            return {"kind": "same", "as": self._seen[id(value)][0]}
        # The value is kept too, so that no other takes its id.
        self._seen[id(value)] = (number := len(self._seen)), value
        return {"number": number, "type": type(value).__name__, **self._content(value)}

    def _content(self, value: Any) -> dict[str, Any]:
        if (variables := _variables_of(value)) is not None:
            stored = [
                None if id(variable) in self._saved_elsewhere else self._store(variable.numpy())
                for variable in variables
            ]
            is_models = isinstance(value, keras.Layer) and not any(n is not None for n in stored)
            return {"kind": "kept"} if is_models else {"kind": "variables", "arrays": stored}
        if isinstance(value, np.ndarray | np.generic) or keras.ops.is_tensor(value):
            return self._array(value)
        if (state := _generator_state(value)) is not None:
            return {"kind": "generator", "state": self.node(state)}
        if isinstance(value, dict):
            pairs = _public(value) if "__builtins__" in value else value  # a module's globals
            return {"kind": "dict", "items": [list(map(self.node, p)) for p in pairs.items()]}
        for kind, sequence in _SEQUENCES.items():
            if isinstance(value, sequence):
                return {"kind": kind, "items": list(map(self.node, value))}
        if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            raise NotResumableError(f"it holds an iterator ({type(value).__name__})")
        if (members := self._scope.members(value)) is not None:
            return {"kind": "object", "members": {k: self.node(v) for k, v in members.items()}}
        if inspect.isfunction(value):  # such as the comparison that EarlyStopping settles on
            return {"kind": "kept", "function": [value.__module__, value.__name__]}
        return {"kind": "kept"}

    def _array(self, value: Any) -> dict[str, Any]:
        if type(value).__name__ == "SymbolicTensor":
            return {"kind": "kept"}
        array = np.asarray(value)
        is_data = any(np.may_share_memory(array, given) for given in self._scope.data)
        if is_data or array.size > self._most or array.dtype.kind not in "biufU":
            return {"kind": "compared", "digest": digest(array)}
        form = "tensor" if keras.ops.is_tensor(value) else "numpy"
        form = "scalar" if isinstance(value, np.generic) else form
        return {"kind": "array", "form": form, "array": self._store(array.copy())}

    def _store(self, array: Any) -> int:
        self._arrays.append(array)
        return len(self._arrays) - 1


class Restorer:
    """Makes live values equal to saved ones, in place where they can be changed."""

    def __init__(self, scope: Scope, arrays: weights.Arrays) -> None:
        self._scope, self._arrays = scope, arrays
        self._restored: dict[int, Any] = {}
        self.allows_changes = True  # if not, only variables and random generators are set

    def in_place(self, node: Node, live: Any, name: str) -> None:
        """For a value that cannot be swapped for another, such as a local variable."""
        if not _are_equal(self.value(node, live, name), live):
            raise NotResumableError(f"{name} differs when fit runs again")

    def value(self, node: Node, live: Any, name: str) -> Any:
        if not isinstance(node, dict):
            return node
        if node["kind"] == "same":
            return self._restored[node["as"]]
        self._restored[node["number"]] = live  # for a value that refers to itself
        self._restored[node["number"]] = restored = self._content(node, live, name)
        return restored

    def _change(self, name: str) -> None:
        if not self.allows_changes:
            raise NotResumableError(f"{name} differs when fit runs again")

    def _content(self, node: Node, live: Any, name: str) -> Any:
        kind, is_alike = node["kind"], node["type"] == type(live).__name__
        if kind == "array":
            array = self._arrays[node["array"]]
            forms = {"tensor": keras.ops.convert_to_tensor, "scalar": lambda a: a[()]}
            restored = forms.get(node["form"], np.array)(array)
            return live if is_alike and _are_equal(restored, live) else restored
        if kind in (*_SEQUENCES, "dict") and (is_alike or node["type"] == kind):
            fill = self._dict if kind == "dict" else self._sequence
            return fill(node, live if is_alike else _SEQUENCES.get(kind, dict)(), name)
        if "function" in node and not is_alike:
            module, function = node["function"]
            if found := getattr(sys.modules.get(module), function, None):
                return found
        if not is_alike:
            raise NotResumableError(f"{name}, a {node['type']}, is made during training")
        if kind == "compared" and node["digest"] != digest(live):
            raise NotResumableError(f"{name} is a large array that differs when fit runs again")
        if kind == "generator":
            state = Restorer(self._scope, self._arrays).value(node["state"], None, name)
            _set_generator_state(live, state)
        elif kind == "variables":
            self._variables(node["arrays"], _variables_of(live) or [], name)
        elif kind == "object":
            members = self._scope.members(live) or {}
            for key, member in node["members"].items():
                restored = self.value(member, members.get(key), f"{name}.{key}")
                if key not in members or not _are_equal(restored, members[key]):
                    self._change(name)
                    setattr(live, key, restored)
        return live

    def _variables(self, stored: list[int | None], variables: list[Any], name: str) -> None:
        if len(stored) != len(variables):
            raise NotResumableError(f"{name} makes its variables during training")
        for index, variable in zip(stored, variables, strict=True):
            if index is not None:
                variable.assign(self._arrays[index])

    def _dict(self, node: Node, live: dict[Any, Any], name: str) -> Any:
        restored = {}
        for key_node, item in node["items"]:
            key = self.value(key_node, None, name)
            restored[key] = self.value(item, live.get(key), str(key))
        now = _public(live) if "__builtins__" in live else live
        if now.keys() == restored.keys() and all(_are_equal(now[k], restored[k]) for k in now):
            return live
        self._change(name)
        if "__builtins__" not in live:
            live.clear()
        for key, item in restored.items():
            live[key] = item
        return live

    def _sequence(self, node: Node, live: Any, name: str) -> Any:
        olds = dict(enumerate(live))
        items = [self.value(item, olds.get(at), name) for at, item in enumerate(node["items"])]
        if len(items) == len(live) and all(map(_are_equal, items, live, strict=True)):
            return live
        if isinstance(live, tuple):
            return getattr(type(live), "_make", tuple)(items)
        self._change(name)
        live.clear()
        (live.update if isinstance(live, set) else live.extend)(items)
        return live


def _are_equal(one: Any, other: Any) -> bool:
    if one is other:
        return True
    if type(one) is not type(other):
        return False
    if isinstance(one, np.ndarray | np.generic | float) or keras.ops.is_tensor(one):
        return (
            np.shape(one) == np.shape(other)
            and np.asarray(one).tobytes() == np.asarray(other).tobytes()
        )
    return type(one) in (bool, int, str) and bool(one == other)
