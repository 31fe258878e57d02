"""Options of the worker's HTTP server."""

from pathlib import Path
from typing import Annotated

from hitherto.commands._kafka import option, read_secret
from stream_app.web.listener import DEFAULT_PORT, Listener

Host = Annotated[str, option("host", "Where to listen. Anything but loopback needs a token.", "HTTP")]
Port = Annotated[
    int | None,
    option(
        "port",
        f"For the console, /score and /metrics. By default {DEFAULT_PORT}, or any if that is taken.",
        "HTTP",
        min=0,
        max=65535,
    ),
]
TokenFile = Annotated[Path | None, option("token-file", "Or set HITHERTO_TOKEN.", "HTTP")]


def listener_of(host: str, port: int | None, token_file: Path | None) -> Listener:
    return Listener(host, port, read_secret("HITHERTO_TOKEN", token_file))
