"""The ids of a cluster and its topics. A topic that is deleted and made again has a new one.

They come with version 10 of the Metadata request, which aiokafka lacks. Brokers before Kafka 2.8, and some
services, have no topic ids; a topic's id is then empty.
"""

import struct
from base64 import urlsafe_b64encode
from collections.abc import Iterable
from typing import Any, NamedTuple

from aiokafka.errors import UnknownTopicOrPartitionError
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v4
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Schema

from stream_app.kafka.client import Client


class Identities(NamedTuple):
    cluster: str
    topics: dict[str, str]  # without those that do not exist


class _Id:
    """Sixteen bytes, written as Kafka's tools show them."""

    @staticmethod
    def encode(_: None) -> bytes:
        return bytes(16)

    @staticmethod
    def decode(data: Any) -> str:
        (raw,) = struct.unpack("16s", data.read(16))
        return urlsafe_b64encode(raw).decode().rstrip("=") if any(raw) else ""


def _schema(**fields: Any) -> Schema:
    return Schema(*fields.items(), tagged_fields=())


def _list_of(**fields: Any) -> CompactArray:
    return CompactArray(_schema(**fields))


_TEXT, _NODES = CompactString("utf-8"), CompactArray(Int32)
_PARTITIONS = _list_of(error=Int16, id=Int32, leader=Int32, epoch=Int32, all=_NODES, isr=_NODES, off=_NODES)


class _Response(Response):
    API_KEY, API_VERSION = 3, 10
    SCHEMA = _schema(
        throttle_ms=Int32,
        brokers=_list_of(id=Int32, host=_TEXT, port=Int32, rack=_TEXT),
        cluster_id=_TEXT,
        controller_id=Int32,
        topics=_list_of(
            error=Int16, name=_TEXT, id=_Id, internal=Boolean, partitions=_PARTITIONS, rights=Int32
        ),
        rights=Int32,
    )


class _Struct(RequestStruct):
    API_KEY, API_VERSION, RESPONSE_TYPE = 3, 10, _Response
    SCHEMA = _schema(
        topics=_list_of(id=_Id, name=_TEXT), create=Boolean, cluster_rights=Boolean, rights=Boolean
    )


class _Request(Request[MetadataRequest_v4 | _Struct]):
    API_KEY = 3

    def __init__(self, names: list[str]) -> None:
        self._names = names

    def build(self, struct: Any) -> Any:
        if struct is not _Struct:
            return struct(self._names, False)
        return struct([(None, name) for name in self._names], False, False, False)


async def identities(client: Client, topics: Iterable[str]) -> Identities:
    response = await client.ask_any(_Request(list(topics)))
    ids = {
        name: topic_id if isinstance(response, _Response) else ""
        for error, name, topic_id, *_ in response.topics
        if error != UnknownTopicOrPartitionError.errno
    }
    return Identities(response.cluster_id or "", ids)
