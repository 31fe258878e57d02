"""Records in Confluent's framing: a zero byte, the id of a schema in the registry, and the body."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote

from stream_app.kafka.cluster import Cluster, ConnectionFailed
from stream_app.kafka.services import ask
from stream_app.messages import MAX_RECORD_BYTES, Unreadable
from stream_app.messages.avro import avro_codec, require_avro
from stream_app.messages.protobuf import protobuf_codec, require_protobuf

HEADER_BYTES = 5
MAX_SCHEMAS, MAX_REFERENCES = 10_000, 500
UNKNOWN_S = 5  # for how long an id that the registry lacks is not asked for again
NO_REGISTRY = Unreadable.because(
    "expected JSON, got a record in Confluent's framing; give --schema-registry to read it", "unknown_schema"
)
_NO_SUCH_SCHEMA = 40403

Codec = Callable[[bytes], bytes]
_CODECS = {"AVRO": avro_codec, "PROTOBUF": protobuf_codec, "JSON": lambda *_: bytes}


class RegistryDown(ConnectionFailed):
    """The registry cannot say what a schema is. That says nothing about the record."""


def is_framed(payload: bytes | None) -> bool:
    return bool(payload and not payload[0] and len(payload) >= HEADER_BYTES)


async def as_json(cluster: Cluster, payloads: Sequence[bytes | None]) -> Sequence[bytes | None]:
    """Framed payloads become JSON, or `Unreadable`, if there is a registry. Raises `RegistryDown`."""
    return await cluster.registry.as_json(payloads) if cluster.registry else payloads


class Registry:
    """An id stands for one schema for ever, so known ones are read while the registry is down."""

    def __init__(self, cluster: Cluster) -> None:
        require_avro()
        require_protobuf()
        self._url, self._context = str(cluster.schema_registry).rstrip("/"), cluster.registry_ssl_context
        user, password = cluster.schema_registry_username, cluster.schema_registry_password
        self._login = (user, password) if user and password else None
        self._codecs: dict[bytes, tuple[Codec | Unreadable, float]] = {}  # by header, with when it is stale

    async def as_json(self, payloads: Sequence[bytes | None]) -> list[bytes | None]:
        headers = [payload and payload[:HEADER_BYTES] for payload in payloads]
        codecs = {
            header: await self._codec(header) for header in set(headers) if header and is_framed(header)
        }
        return [
            _transcoded(payload, codecs[header]) if payload and header in codecs else payload
            for payload, header in zip(payloads, headers, strict=True)
        ]

    async def _codec(self, header: bytes) -> Codec | Unreadable:
        if (known := self._codecs.get(header)) is None or known[1] < time.monotonic():
            codec = await asyncio.to_thread(self._fetch, int.from_bytes(header))
            known = codec, time.monotonic() + UNKNOWN_S if isinstance(codec, Unreadable) else float("inf")
            self._codecs = dict(list(self._codecs.items())[-MAX_SCHEMAS:]) | {header: known}
        return known[0]

    def _fetch(self, number: int) -> Codec | Unreadable:
        if (found := self._get(f"schemas/ids/{number}", may_lack=True)) is None:
            return Unreadable.because(
                f"expected a schema of the registry, got the id {number}", "unknown_schema"
            )
        try:
            references: dict[str, str] = {}
            self._gather(found, references, set())
            return _CODECS[found.get("schemaType") or "AVRO"](found["schema"], references)
        except RegistryDown:
            raise
        except OSError as error:
            raise RegistryDown(f"cannot compile schema {number}: {error.strerror or error}") from None
        except Exception as error:  # the libraries' errors have no class in common
            return Unreadable.because(f"schema {number} cannot be used: {error!r:.300}", "unknown_schema")

    def _gather(self, schema: dict[str, Any], texts: dict[str, str], met: set[str]) -> None:
        """Each reference goes after its own."""
        for reference in schema.get("references") or ():
            if (name := reference["name"]) not in met:
                met.add(name)
                if len(met) > MAX_REFERENCES:
                    raise ValueError(f"it has more than {MAX_REFERENCES} references")
                subject, version = quote(reference["subject"], safe=""), int(reference["version"])
                found = self._get(f"subjects/{subject}/versions/{version}?deleted=true") or {}
                self._gather(found, texts, met)
                texts[name] = found["schema"]

    def _get(self, path: str, may_lack: bool = False) -> dict[str, Any] | None:
        """Only the registry's own word counts as a no: a proxy or a wrong path gives a 404 too."""
        try:
            status, answer = ask(f"{self._url}/{path}", self._login, self._context)
        except ConnectionError as error:
            cause = str(error)
        else:
            if status == 200 and isinstance(answer.get("schema"), str):
                return answer
            if may_lack and status == 404 and answer.get("error_code") == _NO_SUCH_SCHEMA:
                return None
            advice = "--schema-registry-username and its password" if status in (401, 403) else "the URL"
            cause = f"it gave no schema for /{path} (status {status}); check {advice}"
        raise RegistryDown(f"cannot use the schema registry at {self._url}: {cause}")


def _transcoded(payload: bytes, codec: Codec | Unreadable) -> bytes:
    if len(payload) > MAX_RECORD_BYTES:
        return payload
    if isinstance(codec, Unreadable):
        return codec
    try:
        return codec(payload[HEADER_BYTES:])
    except Exception as error:
        number, problem = int.from_bytes(payload[:HEADER_BYTES]), str(error)[:200] or type(error).__name__
        return Unreadable.because(f"expected a record of schema {number}: {problem}", "bad_encoding")
