"""Scoring on request: publish the transaction like any producer, and wait for its committed outcome."""

import asyncio
import logging
import time
import uuid
from contextlib import AsyncExitStack, suppress
from typing import NamedTuple

import msgspec
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord

from stream_app.kafka.clients import extents, open_producer, open_reader
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.topics import Topics
from stream_app.messages import Decoder
from stream_app.spec import TRANSACTIONS, Spec
from stream_app.web.originals import Busy, Originals

log = logging.getLogger(__name__)

MAX_WAITING = 1000
IDLE_S = 30


class Outcome(NamedTuple):
    kind: str  # scored, repeated, rejected, or forgotten: a repeat whose first score is out of reach
    message: bytes


class _Source(msgspec.Struct):
    partition: int
    offset: int
    topic: str | None = None


class _Heading(msgspec.Struct):
    source: _Source
    cause: str | None = None


class _Link:
    """A producer, and a reader of outcomes. It closes when idle, as reading every score is not free."""

    def __init__(self, cluster: Cluster, topics: Topics) -> None:
        self.inboxes: dict[bytes, list[asyncio.Queue[ConsumerRecord]]] = {}
        self.opened = asyncio.Event()
        self.producer: AIOKafkaProducer | None = None
        self.last_used = time.monotonic()
        self.task = asyncio.create_task(self._run(cluster, topics))

    async def _run(self, cluster: Cluster, topics: Topics) -> None:
        async with AsyncExitStack() as stack:
            try:
                producer = await stack.enter_async_context(open_producer(cluster))
                reader = await stack.enter_async_context(open_reader(cluster, fetch_max_wait_ms=500))
                held = await extents(reader, topics["scores"]) | await extents(reader, topics["rejects"])
                reader.assign(list(held))
                for partition, offsets in held.items():
                    reader.seek(partition, offsets.stop)
                self.producer = producer
                self.opened.set()
                await self._deliver(reader)
            except Exception:
                log.exception("checkout lost its connection to Kafka")
            finally:
                self.producer = None
                self.opened.set()

    async def _deliver(self, reader: AIOKafkaConsumer) -> None:
        while self.inboxes or time.monotonic() - self.last_used < IDLE_S:
            for records in (await reader.getmany(timeout_ms=1000)).values():
                for record in records:
                    for inbox in self.inboxes.get(record.key, ()):
                        inbox.put_nowait(record)


class Checkout:
    def __init__(self, cluster: Cluster, topics: Topics, spec: Spec) -> None:
        self._cluster, self._topics = cluster, topics
        self._decoder, self._id_field = Decoder(spec, TRANSACTIONS), spec.events.id
        self._originals = Originals(cluster, topics["scores"])
        self._link: _Link | None = None
        self._waiting = 0

    async def score(self, payload: bytes) -> Outcome:
        """Waits for as long as the caller lets it. Raises `Busy` or `ConnectionError` before sending."""
        if self._waiting >= MAX_WAITING:
            raise Busy
        self._waiting += 1
        try:
            event_id = self._id_of(payload)
            record, cause = await self._round_trip((event_id or uuid.uuid4().hex).encode(), payload)
            if record.topic == self._topics["scores"]:
                return Outcome("scored", record.value)
            if cause != "duplicate" or event_id is None:
                return Outcome("rejected", record.value)
            original = await self._originals.find(event_id)
            return Outcome("repeated", original) if original else Outcome("forgotten", record.value)
        finally:
            self._waiting -= 1

    async def close(self) -> None:
        await self._originals.close()
        if self._link:
            self._link.task.cancel()
            with suppress(asyncio.CancelledError):
                await self._link.task

    def _id_of(self, payload: bytes) -> str | None:
        if self._id_field is None:
            return None
        return next(iter(self._decoder.decode([payload]).batch[self._id_field].to_list()), None)

    async def _round_trip(self, key: bytes, payload: bytes) -> tuple[ConsumerRecord, str | None]:
        if self._link is None or (self._link.opened.is_set() and self._link.producer is None):
            self._link = _Link(self._cluster, self._topics)
        link = self._link
        await link.opened.wait()
        if link.producer is None:
            raise ConnectionError
        # The outcome can come before the acknowledgement that says which offset to look for.
        inbox: asyncio.Queue[ConsumerRecord] = asyncio.Queue()
        link.inboxes.setdefault(key, []).append(inbox)
        try:
            sent = await link.producer.send_and_wait(self._topics[TRANSACTIONS], payload, key)
            while True:
                record = await inbox.get()
                heading = msgspec.json.decode(record.value, type=_Heading)
                source = heading.source
                if (source.topic or sent.topic, source.partition, source.offset) == (
                    sent.topic,
                    sent.partition,
                    sent.offset,
                ):
                    return record, heading.cause
        finally:
            link.last_used = time.monotonic()
            link.inboxes[key].remove(inbox)
            if not link.inboxes[key]:
                del link.inboxes[key]
