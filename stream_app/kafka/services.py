"""Asking the HTTP services beside a cluster: a schema registry, and an issuer of tokens."""

import ssl
from base64 import b64encode
from contextlib import suppress
from http.client import HTTPException
from ipaddress import ip_address
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import msgspec

from stream_app.errors import InputError

TIMEOUT_S = 5
MAX_ANSWER_BYTES = 16 << 20


def require_address(option: str, url: str, has_secret: bool, plaintext: bool) -> None:
    """No message quotes the URL, which may hold a password."""
    try:
        parts = urlsplit(url)
        host, _ = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host or parts.scheme not in ("http", "https") or not (url.isascii() and url.isprintable()):
        raise InputError(f"{option} must be a URL that starts with https:// or http://")
    if "@" in parts.netloc:
        raise InputError(
            f"{option} must not hold a user or a password, which others could see; use the options"
        )
    local = host == "localhost"
    with suppress(ValueError):
        local = ip_address(host).is_loopback
    if has_secret and parts.scheme == "http" and not (local or plaintext):
        raise InputError(
            f"{option} would send a password in the clear: use https://, or give --sasl-plaintext"
        )


def ask(
    url: str, login: tuple[str, str] | None, context: ssl.SSLContext | None, form: bytes | None = None
) -> tuple[int, dict[str, Any]]:
    """The status and the JSON object of the answer. Raises ConnectionError with the cause. It blocks."""
    request = Request(url, form, {"Accept": "application/json"})
    if login:
        request.add_unredirected_header(
            "Authorization", f"Basic {b64encode(':'.join(login).encode()).decode()}"
        )
    try:
        try:
            answer = urlopen(request, timeout=TIMEOUT_S, context=context)
        except HTTPError as refusal:
            answer = refusal
        with answer:
            status, body = answer.status, answer.read(MAX_ANSWER_BYTES)
    except (OSError, HTTPException) as error:
        cause = getattr(error, "reason", error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            cause = f"its certificate is not trusted ({cause.verify_message})"
        raise ConnectionError(getattr(cause, "strerror", None) or str(cause)) from None
    try:
        return status, msgspec.json.decode(body, type=dict[str, Any])
    except ValueError:
        return status, {}
