"""How to reach a Kafka cluster: its addresses, TLS and SASL."""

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

CONNECT_TIMEOUT_S = 8
REQUEST_TIMEOUT_S = 10
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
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
        sasl = (self.sasl_mechanism, self.sasl_username, self.sasl_password)
        if any(sasl) and not all(sasl):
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
        try:
            context = ssl.create_default_context(cafile=self.tls_ca)
        except OSError as error:
            raise InputError(f"cannot load --tls-ca {self.tls_ca}: {error}") from None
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
        return {
            "security_protocol": f"SASL_{protocol}",
            "ssl_context": self.ssl_context,
            "sasl_mechanism": self.sasl_mechanism,
            "sasl_plain_username": self.sasl_username,
            "sasl_plain_password": self.sasl_password,
        }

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
                    await connection.send(MetadataRequest([]))
                finally:
                    connection.close()
            return None
        except TimeoutError:
            cause = f"no answer within {CONNECT_TIMEOUT_S} seconds"
        except errors.SaslAuthenticationFailed:
            cause = f"wrong user name or password for {self.sasl_username!r}"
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
        except OSError as error:
            cause = str(error)
        return f"{host}:{port}: {cause}"
