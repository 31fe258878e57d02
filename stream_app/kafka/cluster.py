"""How to reach a Kafka cluster: its addresses, TLS, SASL and schema registry."""

import asyncio
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stream_app.errors import HithertoError, InputError, nearest

if TYPE_CHECKING:
    from aiokafka.admin import AIOKafkaAdminClient

    from stream_app.kafka.registry import Registry
    from stream_app.kafka.tokens import Tokens

CONNECT_TIMEOUT_S = 8
REQUEST_TIMEOUT_S = 10
OAUTH, MSK_IAM = "OAUTHBEARER", "AWS_MSK_IAM"
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", OAUTH, MSK_IAM)
ADDRESS = re.compile(r"(\[[0-9A-Fa-f:]+\]|[\w.-]+):(\d{1,5})")


class ConnectionFailed(HithertoError):
    """The cluster cannot be reached, or it refused our credentials."""


@dataclass(frozen=True)
class Cluster:
    """Connection settings. Kafka clients are imported on use, so that `--help` stays quick."""

    broker: str
    tls: bool = False
    tls_ca: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_key_password: str | None = field(default=None, repr=False)
    sasl_mechanism: str | None = None
    sasl_username: str | None = None
    sasl_password: str | None = field(default=None, repr=False)
    sasl_plaintext: bool = False
    oauth_url: str | None = None
    oauth_scope: str | None = None
    oauth_extensions: str | None = None
    oauth_token_file: Path | None = None
    aws_region: str | None = None
    schema_registry: str | None = None
    schema_registry_username: str | None = None
    schema_registry_password: str | None = field(default=None, repr=False)
    schema_registry_ca: Path | None = None
    known: list[tuple[str, int]] = field(default_factory=list, repr=False, compare=False)  # brokers last seen

    def __post_init__(self) -> None:
        for server in self.servers:
            if not (match := ADDRESS.fullmatch(server)) or not 0 < int(match[2]) < 65536:
                raise InputError("--broker must be HOST:PORT, or several of those separated by commas")
        if self.tls_key and not self.tls_cert:
            raise InputError("--tls-key needs --tls-cert")
        if self.sasl_mechanism not in (None, *MECHANISMS):
            advice = nearest(str(self.sasl_mechanism), MECHANISMS)
            raise InputError(f"unknown SASL mechanism {self.sasl_mechanism!r}: {advice}")
        self._check_sign_in()
        if bool(self.schema_registry_username) != bool(self.schema_registry_password):
            raise InputError(
                "--schema-registry-username goes with a password "
                "(HITHERTO_SCHEMA_REGISTRY_PASSWORD or --schema-registry-password-file)"
            )
        for option, url, secret in (
            ("--schema-registry", self.schema_registry, self.schema_registry_password),
            ("--oauth-url", self.oauth_url, self.sasl_password),
        ):
            if url:
                from stream_app.kafka.services import require_address

                require_address(option, url, bool(secret), self.sasl_plaintext)

    def _check_sign_in(self) -> None:
        if (self.sasl_mechanism == OAUTH) != bool(self.oauth_url or self.oauth_token_file):
            raise InputError(f"--sasl-mechanism {OAUTH} goes with --oauth-url or --oauth-token-file")
        if (self.sasl_mechanism == MSK_IAM) != bool(self.aws_region):
            raise InputError(f"--sasl-mechanism {MSK_IAM} goes with --aws-region")
        if not re.fullmatch(r"([A-Za-z]+=[^,\x00-\x1f]+(,|$))*", self.oauth_extensions or ""):
            raise InputError("--oauth-extensions must be NAME=VALUE, or several of those separated by commas")
        sasl = (self.sasl_mechanism, self.sasl_username, self.sasl_password)
        if any(sasl) and not (all(sasl) or self.oauth_token_file or self.aws_region):
            raise InputError(
                "SASL needs --sasl-mechanism, --sasl-username and a password "
                "(HITHERTO_SASL_PASSWORD or --sasl-password-file)"
            )

    @property
    def servers(self) -> list[str]:
        return [server.strip() for server in self.broker.split(",")]

    @property
    def addresses(self) -> list[tuple[str, int]]:
        parts = [server.rpartition(":") for server in self.servers]
        return [(host.strip("[]"), int(port)) for host, _, port in parts]

    @property
    def faust_url(self) -> str:
        return ";".join(f"kafka://{server}" for server in self.servers)

    @cached_property
    def ssl_context(self) -> ssl.SSLContext | None:
        """SASL turns TLS on unless told otherwise, so that no password goes in the clear by accident."""
        if not (
            self.tls or self.tls_ca or self.tls_cert or (self.sasl_mechanism and not self.sasl_plaintext)
        ):
            return None
        return self._tls_context("--tls-ca", self.tls_ca)

    @property
    def registry_ssl_context(self) -> ssl.SSLContext:
        return self._tls_context("--schema-registry-ca", self.schema_registry_ca)

    @cached_property
    def registry(self) -> Registry | None:
        from stream_app.kafka.registry import Registry

        return Registry(self) if self.schema_registry else None

    @cached_property
    def _tokens(self) -> Tokens:
        from stream_app.kafka.tokens import Tokens

        return Tokens(self)

    def _tls_context(self, option: str, trusted: Path | None) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=trusted)
        except OSError as error:
            raise InputError(f"cannot load {option} {trusted}: {error}") from None
        if self.tls_cert:
            try:
                # An empty password, unlike none, keeps OpenSSL from prompting.
                context.load_cert_chain(self.tls_cert, self.tls_key, self.tls_key_password or "")
            except OSError as error:
                raise InputError(
                    f"cannot load --tls-cert {self.tls_cert} with its key; check both files "
                    f"and HITHERTO_TLS_KEY_PASSWORD: {error}"
                ) from None
        return context

    def security_options(self) -> dict[str, Any]:
        protocol = "SSL" if self.ssl_context else "PLAINTEXT"
        if not self.sasl_mechanism:
            return {"security_protocol": protocol, "ssl_context": self.ssl_context}
        options: dict[str, Any] = {"security_protocol": f"SASL_{protocol}", "ssl_context": self.ssl_context}
        if self.sasl_mechanism in (OAUTH, MSK_IAM):
            return options | {"sasl_mechanism": OAUTH, "sasl_oauth_token_provider": self._tokens}
        login = {"sasl_plain_username": self.sasl_username, "sasl_plain_password": self.sasl_password}
        return options | {"sasl_mechanism": self.sasl_mechanism, **login}

    def client_options(self) -> dict[str, Any]:
        """Keyword arguments for any aiokafka client."""
        timeout = {"request_timeout_ms": REQUEST_TIMEOUT_S * 1000}
        return {"bootstrap_servers": self.servers, **timeout, **self.security_options()}

    async def check(self) -> None:
        """Raise `ConnectionFailed` with the cause unless a broker lets us in.

        aiokafka's own start-up reports a wrong password and a closed port in the same words.
        """
        failures = []
        addresses = dict.fromkeys([*self.addresses, *self.known])
        for attempt in asyncio.as_completed([self._failure(*address) for address in addresses]):
            if not (failure := await attempt):
                return
            failures.append(failure)
        raise ConnectionFailed("cannot connect to Kafka at " + "; ".join(failures))

    @asynccontextmanager
    async def admin(self) -> AsyncIterator[AIOKafkaAdminClient]:
        """A started admin client, after `check`."""
        from aiokafka.admin import AIOKafkaAdminClient

        from stream_app.kafka.client import Client

        await self.check()
        client = AIOKafkaAdminClient(**self.client_options())
        Client.adopt(client._client, self)
        try:
            await client.start()
            yield client
        finally:
            await client.close()

    async def _failure(self, host: str, port: int) -> str | None:
        from aiokafka import errors
        from aiokafka.conn import create_conn
        from aiokafka.protocol.metadata import MetadataRequest

        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                connection = await create_conn(host, port, **self.security_options())
                try:
                    answer = await connection.send(MetadataRequest([]))
                finally:
                    connection.close()
            if not answer.brokers and self.sasl_mechanism:  # aiokafka takes a refused token for a welcome
                raise errors.SaslAuthenticationFailed
            return None
        except TimeoutError:
            cause = f"no answer within {CONNECT_TIMEOUT_S} seconds"
        except errors.SaslAuthenticationFailed:
            cause = f"wrong user name or password for {self.sasl_username!r}"
            cause = "the broker refused our token" if self.sasl_mechanism in (OAUTH, MSK_IAM) else cause
        except errors.UnsupportedSaslMechanismError:
            cause = f"the broker does not offer {self.sasl_mechanism}"
        except errors.IllegalSaslStateError:
            cause = "this listener does not use SASL"
        except ssl.SSLCertVerificationError as error:
            cause = f"its certificate is not trusted ({error.verify_message}); check --tls-ca"
        except ConnectionRefusedError:
            cause = "connection refused; is a broker running there?"
        except errors.KafkaError, ssl.SSLError, ConnectionResetError:
            protocol = self.security_options()["security_protocol"]
            cause = f"the broker closed our {protocol} connection; check the TLS and SASL options"
            cause += ", and that it accepts our token" * (self.sasl_mechanism in (OAUTH, MSK_IAM))
        except OSError as error:
            cause = str(error)
        return f"{host}:{port}: {cause}"
