"""Tokens for SASL/OAUTHBEARER: from an issuer, from a file that another program renews, or from AWS."""

import asyncio
import re
import ssl
import threading
import time
from pathlib import Path
from urllib.parse import quote_plus, urlencode

from aiokafka.abc import AbstractTokenProvider

from stream_app.errors import InputError
from stream_app.kafka.cluster import MSK_IAM, Cluster
from stream_app.kafka.services import ask

RENEW_AFTER = 0.5  # of a token's life, so that a broker which ends sessions at its expiry leaves time to work
USUAL_LIFE_S = 120
_TOKEN = re.compile(r"[\x21-\x7e]+")


class NoToken(ConnectionError):
    """Like any failure to connect, it is tried again."""


class Tokens(AbstractTokenProvider):
    """Shared by every connection, on any thread."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._lock = cluster, threading.Lock()
        self._token, self._renew_at, self._expires_at = "", 0.0, 0.0
        if cluster.sasl_mechanism == MSK_IAM:
            try:
                from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
            except ImportError:
                raise InputError(f"{MSK_IAM} needs Amazon's signer: pip install 'hitherto[msk]'") from None
            self._sign = MSKAuthTokenProvider.generate_auth_token

    async def token(self) -> str:
        return self._token if time.time() < self._renew_at else await asyncio.to_thread(self._renewed)

    def extensions(self) -> dict[str, str]:
        return dict(pair.split("=", 1) for pair in (self._cluster.oauth_extensions or "").split(",") if pair)

    def _renewed(self) -> str:
        with self._lock:
            if (now := time.time()) >= self._renew_at:
                try:
                    token, life_s = self._new()
                    if not _TOKEN.fullmatch(token):
                        raise NoToken("the token is empty, or is not one word of ASCII")
                    self._token, self._renew_at, self._expires_at = (
                        token,
                        now + RENEW_AFTER * life_s,
                        now + life_s,
                    )
                except NoToken:
                    if now >= self._expires_at:
                        raise
                    self._renew_at = min(time.time() + 5, self._expires_at)
            return self._token

    def _new(self) -> tuple[str, float]:
        """With its life in seconds."""
        cluster = self._cluster
        if cluster.oauth_token_file:
            return _from_file(cluster.oauth_token_file), 0
        if cluster.oauth_url:
            return self._from_issuer(cluster.oauth_url)
        try:
            token, expires_ms = self._sign(cluster.aws_region)
        except Exception as error:  # botocore's, or an AttributeError for want of credentials
            raise NoToken(f"cannot sign in to AWS ({type(error).__name__}); check its credentials") from None
        return token, expires_ms / 1000 - time.time()

    def _from_issuer(self, url: str) -> tuple[str, float]:
        cluster = self._cluster
        form = {"grant_type": "client_credentials"} | (
            {"scope": cluster.oauth_scope} if cluster.oauth_scope else {}
        )
        login = quote_plus(cluster.sasl_username or ""), quote_plus(cluster.sasl_password or "")
        try:
            context = ssl.create_default_context()
            if cluster.tls_ca:
                context.load_verify_locations(cluster.tls_ca)
            status, answer = ask(url, login, context, urlencode(form).encode())
        except OSError as error:
            raise NoToken(f"cannot get a token from {url}: {error}") from None
        if status != 200 or not isinstance(token := answer.get("access_token"), str):
            raise NoToken(f"{url} gave no token (status {status}, {answer.get('error', 'no error')!r:.60})")
        life = str(answer.get("expires_in"))
        return token, int(life) if life.isdecimal() else USUAL_LIFE_S


def _from_file(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig").strip()
    except OSError, UnicodeDecodeError:
        raise NoToken(f"cannot read a token from {path}: it must be a readable text file") from None
