"""Where the server listens, and who may talk to it."""

import hmac
import socket
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address

from stream_app.errors import InputError

DEFAULT_PORT = 6066
MIN_TOKEN_LENGTH = 16


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Listener:
    host: str = "127.0.0.1"
    port: int | None = None  # the default port if it is free, or else any
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.token is None and not is_loopback(self.host):
            raise InputError(
                f"listening on {self.host!r} needs a token: set HITHERTO_TOKEN or --token-file, "
                "or keep to 127.0.0.1"
            )
        if self.token is not None and len(self.token) < MIN_TOKEN_LENGTH:
            raise InputError(f"the token must be at least {MIN_TOKEN_LENGTH} characters long")

    def bind(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        if self.port is None:
            with suppress(OSError):
                return socket.create_server((self.host, DEFAULT_PORT), family=family)
        try:
            return socket.create_server((self.host, self.port or 0), family=family)
        except OSError as error:
            raise InputError(
                f"cannot listen on {self.host}: {error.strerror}; check --host and --port"
            ) from None

    def admits(self, authorization: str) -> bool:
        """Programs send the token as a bearer token, browsers as the password of any user."""
        if self.token is None:
            return True
        scheme, _, credentials = authorization.partition(" ")
        offered = credentials.encode(errors="replace")
        if scheme.lower() == "basic":
            try:
                offered = b64decode(offered).partition(b":")[2]
            except ValueError:
                return False
        return scheme.lower() in ("basic", "bearer") and hmac.compare_digest(offered, self.token.encode())
