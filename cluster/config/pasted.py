"""Finds the characters that come with text pasted from a web page or Word.

A no-break space looks like a space, but does not indent or separate. Curly quotes do not quote.
"""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from ruamel.yaml import events

from trainables.errors import InputError

_SPACES = "\u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
_INVISIBLE = "\u00ad\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff"
_QUOTES = "\u2018-\u201f"
_BLANK, _QUOTE = f"[{_SPACES}{_INVISIBLE}]", f"[{_QUOTES}]"
# Some scripts and emoji join their letters with these two, which is no accident.
_HIDDEN = f"(?!(?<=[^ -~])[\u200c\u200d][^ -~])[{_INVISIBLE}]"


def _any_of(*patterns: str) -> re.Pattern[str]:
    """Each pattern has one group: the character to blame."""
    return re.compile("|".join(patterns))


_ANY = _any_of(f"({_BLANK}|{_QUOTE})")
_UNSEEN = _any_of(f"([{_SPACES}]|{_HIDDEN})")
_IN_KEY = _any_of(_UNSEEN.pattern, f"^({_QUOTE})")
_IN_VALUE = _any_of(
    f"(?:^|^-|:) *({_BLANK})",
    f"({_BLANK}) *(?:$|#)",
    f"({_HIDDEN})",
    f"^({_QUOTE})(?!.*{_QUOTE}.)",  # but not a text that only begins with a quotation
)
_AS_PUNCTUATION = _any_of(
    f"(?:^|[-:,\\[\\]{{}}\"']) *({_BLANK})",
    f"({_BLANK}) *(?:$|[#:,\\]}}])",
    f"(?:^|[-:,\\[{{]) *({_QUOTE})",
    f"({_QUOTE}) *(?:$|[:,\\]}}])",
)


def has_any(text: str) -> bool:
    return _ANY.search(text) is not None


def _describe(found: re.Match[str]) -> str:
    character = found[found.lastindex or 0]
    name = f"U+{ord(character):04X}"
    if re.match(_QUOTE, character):
        return f"a curly quote ({name}) is not a quote to YAML; type a straight one"
    if character == "\u00a0":
        return f"a non-breaking space ({name}) is not a space to YAML; type a plain one"
    name += f", {unicodedata.name(character).lower()}"
    if re.match(f"[{_SPACES}]", character):
        return f"a special space ({name}) is not a space to YAML; type a plain one"
    return f"it has an invisible character ({name}); delete it"


def _names_a_file(value: str, folder: Path) -> bool:
    """By itself, or as in file.py:build."""
    file, _, name = value.rpartition(":")
    paths = [value, file] if file and name.isidentifier() and not has_any(name) else [value]
    return any(os.path.exists(folder / os.path.expanduser(path)) for path in paths)  # noqa: PTH110, PTH111


def _fault(text: str, is_key: bool, folder: Path) -> re.Match[str] | None:
    """In text that has no quotes around it."""
    if is_key:
        return _IN_KEY.search(text)
    if not has_any(text) or _names_a_file(text, folder):
        return None
    if _names_a_file(re.sub(f"[{_SPACES}]", " ", text), folder):
        return _ANY.search(text)
    return _IN_VALUE.search(text)


def check_word(text: str, is_key: bool) -> None:
    """For a part of the command line that is not read as YAML."""
    if found := _fault(text, is_key, Path()):
        raise InputError(_describe(found))


def _scalars(stream: Iterable[events.Event]) -> Iterator[tuple[events.ScalarEvent, bool]]:
    """Each key or value, and whether it is a key."""
    key_is_next: list[bool | None] = [None]  # for each open mapping; None for a list
    for event in stream:
        if isinstance(event, events.CollectionEndEvent):
            key_is_next.pop()
        elif isinstance(event, events.NodeEvent):
            if (is_key := key_is_next[-1]) is not None:
                key_is_next[-1] = not is_key
            if isinstance(event, events.ScalarEvent):
                yield event, bool(is_key)
            elif isinstance(event, events.CollectionStartEvent):
                key_is_next.append(isinstance(event, events.MappingStartEvent) or None)


def _at(found: re.Match[str], scalar: events.ScalarEvent, text: str) -> str:
    first, character = scalar.start_mark.line, found[found.lastindex or 0]
    lines = enumerate(text.splitlines()[first:], first + 1)
    number = next((number for number, line in lines if character in line), first + 1)
    return f"line {number}: {_describe(found)}"


def check(stream: Iterable[events.Event], text: str, folder: Path) -> None:
    """Refuse valid YAML that does not mean what it seems to. Paths are relative to `folder`."""
    for scalar, is_key in _scalars(stream):
        found = None
        if not scalar.style:
            found = _fault(scalar.value, is_key, folder)
        elif scalar.style in "'\"" and scalar.end_mark.line > scalar.start_mark.line:
            # A quote that a curly one was meant to close runs on through the next keys.
            found = re.search(f"({_QUOTE}) +[\\w.]+: ", scalar.value)
        if found:
            raise InputError(_at(found, scalar, text))


def cause_of_bad_yaml(text: str) -> str | None:
    for number, line in enumerate(text.split("\n"), 1):
        if found := _AS_PUNCTUATION.search(re.sub(r"(^|[ \t])#.*|\r", "", line)):
            return f"line {number}: {_describe(found)}"
    return None


def cause_of_refusal(stream: Iterable[events.Event], text: str, message: str) -> str | None:
    """Where the message quotes a value that has such a character, which it does not show."""
    for scalar, _ in _scalars(stream):
        is_quoted = scalar.value in message or repr(scalar.value) in message
        if is_quoted and (found := _UNSEEN.search(scalar.value)):
            return _at(found, scalar, text)
    return None
