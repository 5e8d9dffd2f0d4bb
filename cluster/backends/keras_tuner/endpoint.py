"""Where the chief is, and the token that it asks for."""

import ipaddress
import secrets
import socket
from dataclasses import dataclass, field

from trainables.errors import InputError

TOKEN_VARIABLE = "TUNEFLEET_TOKEN"


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    token: str | None = field(repr=False)

    @classmethod
    def private(cls) -> Endpoint:
        """A free port on loopback, with a token that this machine's other users lack."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return cls("127.0.0.1", probe.getsockname()[1], secrets.token_hex(32))

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def require_safe_to_serve(self) -> None:
        try:
            loopback = ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            loopback = self.host == "localhost"
        if not (loopback or self.token):
            raise InputError(
                f"a chief on {self.host} can be reached from other machines; set {TOKEN_VARIABLE} "
                "to the same long random text for the chief and its workers"
            )
