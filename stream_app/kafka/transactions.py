"""The commit. Each stage has one transactional producer, whose id stays the same on every worker.

1. A new owner starts the producer. Kafka settles the previous owner's open transaction and fences it.
2. The owner reads its position and its table's changelog to the end.
3. For each batch it collects outputs, changelog records and its next position in an `Outbox`,
4. sends them all in one transaction, waits until each is acknowledged,
5. commits,
6. and only then writes to RocksDB, which therefore can lag the changelog but never lead it.

After any failure in steps 4 and 5 the stage starts again from step 1.
"""

import asyncio
from collections.abc import Mapping
from typing import Self

import numpy as np
from aiokafka import TopicPartition

from stream_app.batch.packed import Items, Packed
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.producer import BatchProducer

RETRY_MS = 50
FINISH_S = 5
_NO_BYTES = np.empty(0, np.uint8)


class CommitUncertain(Exception):
    """A transaction may or may not have committed. The stage forgets its memory and recovers from Kafka."""


class Outbox:
    """The records of one transaction."""

    def __init__(self) -> None:
        self.records: dict[TopicPartition, list[tuple[Items, Items, Items]]] = {}
        self.ends: dict[TopicPartition, int] = {}  # once sent: the offset after each partition's last record

    def add(self, partition: TopicPartition, keys: Items, values: Items, headers: Items = ()) -> None:
        self.records.setdefault(partition, []).append((keys, values, headers or no_headers(len(keys))))


def no_headers(count: int) -> Packed:
    zeros = np.zeros(count, np.int64)
    return Packed(_NO_BYTES, zeros, zeros)


class Transactions:
    def __init__(
        self, cluster: Cluster, transactional_id: str, limits: Mapping[str, int] | None = None
    ) -> None:
        self._producer = BatchProducer(
            cluster, limits or {}, transactional_id=transactional_id, retry_backoff_ms=RETRY_MS
        )
        self._topics: set[str] = set()
        self._committing: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        try:
            await self._producer.start()
        except BaseException:
            await self._producer.abandon()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        """Let a commit in flight finish: an open transaction would hold up every consumer of the scores."""
        if self._committing is not None:
            await asyncio.wait([self._committing], timeout=FINISH_S)
            self._committing.cancel()
            await asyncio.gather(self._committing, return_exceptions=True)
        await self._producer.abandon()

    async def commit(self, outbox: Outbox) -> None:
        if not outbox.records:
            return
        self._committing = asyncio.create_task(self._commit(outbox))
        try:
            await asyncio.shield(self._committing)
        except Exception as error:
            raise CommitUncertain(type(error.__cause__ or error).__name__) from error

    async def _commit(self, outbox: Outbox) -> None:
        if topics := {partition.topic for partition in outbox.records} - self._topics:
            await asyncio.gather(*map(self._producer.partitions_for, topics))
            self._topics |= topics
        await self._producer.begin_transaction()
        sent = {
            partition: self._producer.enqueue(partition, *map(Packed.joined, zip(*runs, strict=True)))
            for partition, runs in outbox.records.items()
        }
        # aiokafka would commit even though a batch had failed, so look at each one first.
        await asyncio.gather(*(future for batches in sent.values() for future, _ in batches))
        await self._producer.commit_transaction()
        for partition, batches in sent.items():
            future, size = batches[-1]
            outbox.ends[partition] = future.result().offset + size
