"""Keeps credentials out of the store, the logs and messages."""

import os
import re

LOGIN = re.compile(r"(?<=://)[^\s/:@?]*:[^\s@]*@([^\s/@]*@)*")
_IN_QUERY = re.compile(
    r"(?<=[?&])[\w-]*(sig|signature|token|secret|password|key|credential)=[^\s&]*&?", re.I
)
_SECRET_NAME = re.compile(r"(^|_)(SECRET|TOKEN|PASSWORD|(ACCESS|API|SECRET)_KEY(_ID)?)$", re.I)
_SHORTEST = 8  # hiding a shorter value would garble ordinary text


def without_login(location: str) -> str:
    return _IN_QUERY.sub("", LOGIN.sub("", location)) if "://" in location else location


def redact(text: str) -> str:
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST and value in text and _SECRET_NAME.search(name):
            text = text.replace(value, "***")
    return without_login(text)
