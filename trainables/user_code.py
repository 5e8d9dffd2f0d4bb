"""Finds and imports a user's Python file, with the files beside it that it imports."""

import ast
import importlib.util
import re
import sys
import traceback
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from trainables.errors import InputError, suggestion


def collect(file: Path) -> dict[str, bytes]:
    """The file and whatever it imports from its own folder, by path within that folder."""
    root = file.parent
    found: dict[str, bytes] = {}
    queue = [file]
    while queue:
        path = queue.pop()
        name = path.relative_to(root).as_posix()
        if name in found:
            continue
        try:
            found[name] = path.read_bytes()
            tree = ast.parse(found[name])
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        except (SyntaxError, ValueError) as error:
            where = f"{path}, line {getattr(error, 'lineno', None) or 1}"
            raise InputError(f"{where}: {getattr(error, 'msg', error)}") from error
        for module in _imports(tree, Path(name).parent.parts):
            for depth in range(1, len(module) + 1):
                stem = root.joinpath(*module[:depth])
                queue += [p for p in (stem.with_suffix(".py"), stem / "__init__.py") if p.is_file()]
    return dict(sorted(found.items()))


def _imports(tree: ast.AST, package: tuple[str, ...]) -> Iterator[list[str]]:
    """Each dotted name that the code imports, as its parts. Relative ones start from `package`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = list(package[: len(package) + 1 - node.level]) if node.level else []
            base += node.module.split(".") if node.module else []
            yield from ([*base, alias.name] for alias in node.names)


def load(file: Path, name: str, beside: Collection[Path] = ()) -> Any:
    """Import the file afresh, and the files beside it too. Return what it calls `name`."""
    files = set(map(str, (file, *beside)))
    for known, loaded in list(sys.modules.items()):
        if getattr(loaded, "__dict__", {}).get("__file__") in files:
            del sys.modules[known]
    if sys.path[0] != str(file.parent):
        sys.path.insert(0, str(file.parent))
    sys.dont_write_bytecode = True  # stale bytecode could hide an edit made within a second
    # Its own name lets its neighbours import it, unless that would hide a module in use.
    module_name = file.stem if file.stem not in sys.modules else f"user_{file.stem}"
    spec = importlib.util.spec_from_file_location(module_name, file)
    assert spec and spec.loader
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(
            f"importing {file.name} failed: {describe(error, [file])}. Code that is meant "
            'only for running the script belongs under `if __name__ == "__main__":`'
        ) from error
    if not hasattr(module, name):
        defined = [
            key
            for key, value in vars(module).items()
            if getattr(value, "__module__", None) == module_name
        ]
        hint = f"; {suggestion(name, defined)}" if defined else ""
        raise InputError(f"{file.name} defines no {name}{hint}")
    return getattr(module, name)


def describe(error: BaseException, files: Collection[Path]) -> str:
    """The error in one line, with the last line of these files that it passed through."""
    plain = re.sub("\x1b.*?m", "", str(error))
    lines = [line.strip() for line in plain.splitlines() if line.strip()]
    # Keras opens with the layer that was being called, and gives the cause after it.
    count = 2 if plain.startswith("Exception encountered") else 1
    text = " ".join(lines[:count])[:500]
    if isinstance(error, SystemExit) and not isinstance(error.code, str):
        text = f"it called sys.exit({text})"
    elif not isinstance(error, InputError | SystemExit):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    frames = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename) in files]
    if not frames:
        return text
    return f"{text} ({Path(frames[-1].filename).name}, line {frames[-1].lineno})"
