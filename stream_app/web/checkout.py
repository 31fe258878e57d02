"""Scoring on request: publish the transaction like any producer, and wait for its committed outcome."""

import asyncio
import logging
import time
import uuid
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import msgspec
from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from stream_app.batch.columns import TIME, keys_of
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.fetched import Headers
from stream_app.kafka.producer import Producer, open_producer
from stream_app.kafka.reader import Reader
from stream_app.kafka.registry import as_json
from stream_app.kafka.topics import Topics
from stream_app.messages import Decoder, Heading, Source, encode_reject, passing_reason
from stream_app.protocol.layout import REJECTS, SCORES
from stream_app.spec import TRANSACTIONS, Spec
from stream_app.web.first_scores import MAX_SEARCHES, Busy, FirstScores

log = logging.getLogger(__name__)

MAX_WAITING = 1000
IDLE_S = 600
IDLE_RECORDS = 20_000


class Reply(NamedTuple):
    kind: str  # scored, repeated, rejected, or forgotten: a repeat whose original is out of reach
    message: bytes


class Conflict(Exception):
    """A known id came with other values. Its text names the fields."""


class _Link:
    """A producer, and a reader of outcomes. It closes when unused, as reading every score is not free."""

    def __init__(self, cluster: Cluster, topics: Topics) -> None:
        self.inboxes: dict[bytes | None, list[asyncio.Queue[bytes]]] = {}
        self.opened = asyncio.Event()
        self.producer: Producer | None = None
        self.used()
        self.task = asyncio.create_task(self._run(cluster, topics))

    def used(self) -> None:
        self._idle_at, self._unwanted = time.monotonic() + IDLE_S, 0

    async def _run(self, cluster: Cluster, topics: Topics) -> None:
        try:
            async with open_producer(cluster) as producer, Reader(cluster) as reader:
                held = await reader.extents(topics[SCORES]) | await reader.extents(topics[REJECTS])
                reader.positions = {partition: offsets.stop for partition, offsets in held.items()}
                self.producer = producer
                self.opened.set()
                await self._deliver(reader)
        except Exception:
            log.exception("checkout lost its connection to Kafka")
        finally:
            self.producer = None
            self.opened.set()

    async def _deliver(self, reader: Reader) -> None:
        if not reader.positions:
            raise ConnectionError("the app's scores topic does not exist")
        try:
            while self.inboxes or (time.monotonic() < self._idle_at and self._unwanted < IDLE_RECORDS):
                for records in (await reader.poll(list(reader.positions))).values():
                    self._unwanted += len(records)
                    for record in records:
                        for inbox in self.inboxes.get(record.key, ()):
                            inbox.put_nowait(record.value or b"")
        finally:
            self.producer = None  # at once, or a request would join a link that is closing


class Checkout:
    def __init__(self, cluster: Cluster, topics: Topics) -> None:
        self._cluster, self._topics = cluster, topics
        self._first_scores = FirstScores(cluster, topics[SCORES])
        self._link: _Link | None = None
        self._lookups = asyncio.Semaphore(MAX_SEARCHES)
        self._waiting = 0

    async def score(self, payload: bytes, spec: Spec, headers: Headers) -> Reply:
        """Waits for as long as the caller lets it. Raises `Busy` or `ConnectionError` before sending.

        A repeat gets its first score only if it is the same transaction, and otherwise raises `Conflict`.
        """
        if self._waiting >= MAX_WAITING:
            raise Busy
        self._waiting += 1
        try:
            (readable,) = await as_json(self._cluster, [payload])
            decoded = _decoder_of(spec).decode([readable])
            if len(decoded.passed(1)):  # it would have no outcome to wait for
                return Reply(
                    "rejected", encode_reject(passing_reason(spec), payload, None, None, cause="passed_over")
                )
            event_id = next(iter(decoded.batch[spec.events.id].to_list()), None) if spec.events.id else None
            outcome, cause = await self._round_trip((event_id or uuid.uuid4().hex).encode(), payload, headers)
            if cause is None:
                return Reply("scored", outcome)
            if cause != "duplicate" or event_id is None:
                return Reply("rejected", outcome)
            score = await self._first_scores.find(event_id)
            if not score or not (first := await self._input_of(score)):
                return Reply("forgotten", outcome)
            if differing := _differences([*await as_json(self._cluster, [first]), readable], spec):
                raise Conflict(", ".join(differing))
            return Reply("repeated", score)
        finally:
            self._waiting -= 1

    async def close(self) -> None:
        await self._first_scores.close()
        if self._link:
            self._link.task.cancel()
            with suppress(asyncio.CancelledError):
                await self._link.task

    async def _input_of(self, score: bytes) -> bytes | None:
        source = msgspec.json.decode(score, type=Heading).source
        partition = TopicPartition(self._topics[TRANSACTIONS], source.partition)
        async with self._lookups, Reader(self._cluster) as reader:
            if await reader.start(partition) <= source.offset < await reader.end(partition):
                for record in await reader.records(partition, range(source.offset, source.offset + 1)):
                    return record.value
        return None

    async def _round_trip(self, key: bytes, payload: bytes, headers: Headers) -> tuple[bytes, str | None]:
        """The outcome, and its cause if it is a reject."""
        if self._link is None or (self._link.opened.is_set() and self._link.producer is None):
            self._link = _Link(self._cluster, self._topics)
        link = self._link
        await link.opened.wait()
        if link.producer is None:
            raise ConnectionError
        # The outcome can come before the acknowledgement that says which offset to look for.
        inbox: asyncio.Queue[bytes] = asyncio.Queue()
        link.inboxes.setdefault(key, []).append(inbox)
        try:
            sent = await link.producer.send_and_wait(
                self._topics[TRANSACTIONS], payload, key, headers=headers
            )
            while True:
                heading = msgspec.json.decode(outcome := await inbox.get(), type=Heading)
                if heading.source == Source(sent.partition, sent.offset):
                    return outcome, heading.cause
        except KafkaError:
            link.task.cancel()  # an idempotent producer does not get over a refusal
            raise
        finally:
            link.used()
            link.inboxes[key].remove(inbox)
            if not link.inboxes[key]:
                del link.inboxes[key]


_decoder_of = lru_cache(maxsize=2)(Decoder)


def _differences(both: list[bytes | None], spec: Spec) -> list[str]:
    """The declared fields that differ in meaning. Spelling, key order and other keys do not count."""
    batch, _, rejects = _decoder_of(spec).decode(both)
    if rejects:  # a later model declares a field that the first record does not fit
        return [rejects[0].reason.partition(":")[0]]
    names = {TIME: " and ".join(spec.events.time.fields)} | {name: name for name in spec.fields}
    return sorted({name for key, name in names.items() if len(set(map(bytes, keys_of(batch[key])))) > 1})
