"""Reading chosen partitions as a `read_committed` consumer would, a whole fetch at a time.

aiokafka's consumer builds an object for each record in Python, which costs more than scoring it. This
sends the same requests through its client and hands on the records of its compiled parser.
"""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from typing import Any, Self

from aiokafka import TopicPartition, errors
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest

from stream_app.errors import Halted, OffsetGone
from stream_app.kafka.client import Client
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.fetched import CorruptBatch, Record, Unpacker
from stream_app.kafka.identity import Identities, identities

FETCH_BYTES = 4 << 20
EXPANDED_BYTES = 4 * FETCH_BYTES  # of a compressed fetch; its other batches are fetched again later
MIN_PARTITION_BYTES = (1 << 20) + 1024  # a record batch of Kafka's default maximum size fits
WAIT_S = 0.25
RETRY_S = 0.2
PATIENCE_S = 120
METADATA_AGE_MS = 5000
MAX_SPAN = 65_536  # offsets that a search backwards holds at a time
EARLIEST, LATEST = -2, -1


class Reader:
    """`positions` holds the next offset of each partition. Nothing is fetched until it is asked for."""

    def __init__(self, cluster: Cluster, skip_expired: bool = False) -> None:
        self.positions: dict[TopicPartition, int] = {}
        self.setbacks = 0  # how often a partition was not where it had been
        self._skip_expired = skip_expired
        self._unpackers: dict[TopicPartition, Unpacker] = defaultdict(Unpacker)
        self.cluster = cluster
        self._client = Client(cluster, metadata_max_age_ms=METADATA_AGE_MS)
        self._stable: dict[TopicPartition, int] = {}
        self._fetches: dict[int, tuple[asyncio.Task[Any], dict[TopicPartition, int]]] = {}
        self._failing_since: dict[TopicPartition, float] = {}

    async def __aenter__(self) -> Self:
        await self._client.bootstrap()
        return self

    async def __aexit__(self, *_: object) -> None:
        fetches = [fetch for fetch, _ in self._fetches.values()]
        for fetch in fetches:
            fetch.cancel()
        await asyncio.gather(*fetches, return_exceptions=True)
        await self._client.close()

    async def partitions(self, topic: str) -> list[TopicPartition]:
        await self._client.add_topic(topic)
        numbers = self._client.cluster.partitions_for_topic(topic) or ()
        return [TopicPartition(topic, number) for number in sorted(numbers)]

    async def identities(self, topics: Iterable[str], wait: bool = False) -> Identities:
        """With `wait`, once the topics exist: a broker may not have heard of a new one yet."""
        names, give_up = set(topics), time.monotonic() + PATIENCE_S
        while absent := names - (found := await identities(self._client, names)).topics.keys():
            if not wait:
                break
            if time.monotonic() > give_up:
                raise Halted(f"topic {absent.pop()} does not exist")
            await asyncio.sleep(RETRY_S)
        return found

    def lag(self, partition: TopicPartition) -> int:
        """Committed offsets left to read, as of the last fetch; 1 before the first, to be safe."""
        position = self.positions[partition]
        return max(0, self._stable.get(partition, position + 1) - position)

    async def start(self, partition: TopicPartition) -> int:
        return await self._list_offset(partition, EARLIEST, committed=False)

    async def end(self, partition: TopicPartition, committed: bool = True) -> int:
        """Where the partition ends: before any open transaction if `committed`, else after it."""
        return await self._list_offset(partition, LATEST, committed)

    async def extents(self, topic: str) -> dict[TopicPartition, range]:
        """The committed offsets that each partition holds now; nothing if there is no such topic."""
        partitions = await self.partitions(topic)
        return {each: range(await self.start(each), await self.end(each)) for each in partitions}

    async def poll(
        self, partitions: list[TopicPartition], wait_s: float = WAIT_S, gather: bool = False
    ) -> dict[TopicPartition, list[Record]]:
        """The next records of these partitions, as soon as any broker has some or `wait_s` has passed.

        With `gather`, a broker waits for a full fetch, which suits a reader that is in no hurry.
        """
        records: dict[TopicPartition, list[Record]] = {}
        while not records:  # only an answer, even an empty one, is a sign of life
            by_leader = defaultdict(list)
            for partition in partitions:
                if (leader := await self._leader(partition)) is not None and leader not in self._fetches:
                    by_leader[leader].append(partition)
            for leader, led in by_leader.items():
                self._fetch(leader, led, wait_s, MIN_PARTITION_BYTES if gather else 1)
            if fetches := [fetch for fetch, _ in self._fetches.values()]:
                await asyncio.wait(fetches, return_when=asyncio.FIRST_COMPLETED)
            for leader in [leader for leader, (fetch, _) in self._fetches.items() if fetch.done()]:
                records |= await self._receive(*self._fetches.pop(leader))
        return {partition: some for partition, some in records.items() if some}

    async def read(self, partition: TopicPartition, start: int, end: int) -> AsyncIterator[list[Record]]:
        """The records from offset `start` up to `end`."""
        self.positions[partition] = start
        while self.positions[partition] < end:
            if (records := (await self.poll([partition])).get(partition)) and records[0].offset < end:
                yield records if records[-1].offset < end else [r for r in records if r.offset < end]

    async def records(self, partition: TopicPartition, offsets: range) -> list[Record]:
        return [record async for some in self.read(partition, offsets.start, offsets.stop) for record in some]

    async def backwards(self, partition: TopicPartition, committed: bool = True) -> AsyncIterator[Record]:
        """The records from the `end` back to the start."""
        start, end = await self.start(partition), await self.end(partition, committed)
        span = 16
        while end > start:
            first = max(start, end - span)
            for record in reversed(await self.records(partition, range(first, end))):
                yield record
            end, span = first, min(span * 8, MAX_SPAN)

    async def latest(self, partition: TopicPartition, key: bytes, committed: bool = True) -> bytes | None:
        """The last value written under a key."""
        async for record in self.backwards(partition, committed):
            if record.key == key:
                return record.value
        return None

    def _fetch(self, leader: int, partitions: list[TopicPartition], wait_s: float, min_bytes: int) -> None:
        # A broker fills its reply in request order, so a fixed order could starve the last partitions.
        # Topics keep the caller's order: a later one is seen at least as fresh as an earlier one.
        by_topic: dict[str, list[tuple[int, int, int]]] = {partition.topic: [] for partition in partitions}
        random.shuffle(partitions)
        share = max(MIN_PARTITION_BYTES, FETCH_BYTES // len(partitions))
        for partition in partitions:
            by_topic[partition.topic].append((partition.partition, self.positions[partition], share))
        request = FetchRequest(int(wait_s * 1000), min_bytes, 2 * FETCH_BYTES, 1, list(by_topic.items()))
        asked = {partition: self.positions[partition] for partition in partitions}
        self._fetches[leader] = asyncio.create_task(self._client.send(leader, request)), asked

    async def _receive(
        self, fetch: asyncio.Task[Any], asked: dict[TopicPartition, int]
    ) -> dict[TopicPartition, list[Record]]:
        try:
            response = fetch.result()
        except errors.KafkaError as error:
            await self._back_off(asked, error)
            return {}
        fetched: dict[TopicPartition, list[Record]] = {}
        filled = sum(bool(reply[-1]) for _, replies in response.topics for reply in replies)
        room = EXPANDED_BYTES // max(filled, 1)
        for topic, replies in response.topics:
            for number, code, _, stable, *rest in replies:
                partition = TopicPartition(topic, number)
                if asked[partition] != self.positions[partition]:
                    continue
                if code == errors.OffsetOutOfRangeError.errno:
                    await self._out_of_range(partition)
                    fetched[partition] = []
                elif code:
                    await self._back_off([partition], errors.for_code(code)())
                else:
                    self._failing_since.pop(partition, None)
                    self._stable[partition] = stable
                    aborted = rest[1] if response.API_VERSION > 4 else rest[0]
                    data = rest[-1]
                    fetched[partition] = self._unpack(partition, data, aborted or [], room) if data else []
        return fetched

    def _unpack(
        self, partition: TopicPartition, data: bytes, aborted: list[tuple[int, int]], room: int
    ) -> list[Record]:
        position = self.positions[partition]
        try:
            records, self.positions[partition] = self._unpackers[partition].unpack(
                data, position, aborted, room
            )
        except CorruptBatch:
            raise Halted(f"{describe(partition)} is corrupt on the broker near offset {position}") from None
        return records

    async def _out_of_range(self, partition: TopicPartition) -> None:
        """Before the start, records have expired. Past the end they are lost, and a rewind would repeat."""
        position = self.positions[partition]
        self.setbacks += 1
        start, end = await self.start(partition), await self.end(partition, committed=False)
        if position < start and self._skip_expired:
            self.positions[partition] = start
        elif not start <= position <= end:
            raise OffsetGone(
                f"offset {position} of {describe(partition)} is next to be read, "
                f"but the broker holds only offsets {start} to {end}"
            )

    async def _list_offset(self, partition: TopicPartition, which: int, committed: bool) -> int:
        request = OffsetRequest(-1, int(committed), [(partition.topic, [(partition.partition, which)])])
        while True:
            if (leader := await self._leader(partition)) is None:
                continue
            try:
                _, code, _, offset = (await self._client.send(leader, request)).topics[0][1][0][:4]
                if code:
                    raise errors.for_code(code)()
            except errors.KafkaError as error:
                await self._back_off([partition], error)
            else:
                self._failing_since.pop(partition, None)
                return offset

    async def _leader(self, partition: TopicPartition) -> int | None:
        leader = self._client.cluster.leader_for_partition(partition)
        if leader is None:
            await self._client.add_topic(partition.topic)
            leader = self._client.cluster.leader_for_partition(partition)
        if leader in (None, -1):
            await self._back_off([partition], errors.LeaderNotAvailableError())
            return None
        return leader

    async def _back_off(self, partitions: Iterable[TopicPartition], error: errors.KafkaError) -> None:
        """Let a broker restart or a leader move, within PATIENCE_S."""
        now = time.monotonic()
        self.setbacks += 1
        # aiokafka has no class for some passing errors of newer brokers.
        passing = error.retriable or isinstance(error, errors.UnknownError | errors.StaleMetadata)
        for partition in partitions:
            if not passing or now - self._failing_since.setdefault(partition, now) > PATIENCE_S:
                raise Halted(f"cannot read {describe(partition)}: {type(error).__name__}")
        await asyncio.sleep(RETRY_S)
        await self._client.force_metadata_update()


def describe(partition: TopicPartition) -> str:
    return f"{partition.topic} partition {partition.partition}"
